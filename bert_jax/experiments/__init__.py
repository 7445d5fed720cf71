"""Asking about runs without making them: compiling for a TPU slice."""
