"""What a training step minimizes. Each pre-training objective has a file."""
