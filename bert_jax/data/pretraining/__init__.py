"""From a prepared corpus to batches: chunks, pairs, masks and packed rows."""
