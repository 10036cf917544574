"""Training of the linear member."""
