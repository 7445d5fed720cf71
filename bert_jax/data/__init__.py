"""From raw text to batches: file formats, the prepared corpus, pairs, masks and packing."""
