"""Loading and saving of torch weights: text encoders, checkpoints and fitted models."""
