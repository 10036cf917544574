"""Fine-tuning of the network."""
