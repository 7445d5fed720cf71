"""The files that fine-tuning reads: tables, SQuAD's JSON and CoNLL's columns."""
