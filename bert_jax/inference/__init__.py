"""Running a trained model on raw text."""
