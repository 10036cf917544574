"""The HTML report that `tabnova evaluate --report` writes."""
