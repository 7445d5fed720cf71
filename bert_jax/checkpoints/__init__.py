"""Stored models: our Orbax checkpoints, and the formats of Hugging Face and Google."""
