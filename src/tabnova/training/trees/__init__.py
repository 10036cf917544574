"""Training of the tree member."""
