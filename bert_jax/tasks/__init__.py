"""What the training loop can train: each task supplies batches, a head, a loss and metrics."""
