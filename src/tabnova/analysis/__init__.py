"""Evaluation and explanation of a fitted model."""
