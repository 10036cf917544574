"""The fit pipeline: input validation, splits, preprocessing and the member trainers."""
