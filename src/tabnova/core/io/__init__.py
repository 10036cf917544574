"""Readers and writers for table files."""
