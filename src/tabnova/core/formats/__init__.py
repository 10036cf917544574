"""The stored formats of model files and checkpoints."""
