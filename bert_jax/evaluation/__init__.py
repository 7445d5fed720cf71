"""Running a model without training it, for scores and for inference."""
