"""Column types, parsing, the schema, the target and verbalization."""
