"""The data of a search: queries, the passages that are judged for them, corpora and runs."""
