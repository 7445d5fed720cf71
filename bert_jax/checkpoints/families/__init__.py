"""A file for each family of released models: how its config and tensors map to ours."""
