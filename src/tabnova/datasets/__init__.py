"""The dataset catalog and its downloads."""
