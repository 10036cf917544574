"""The parts of `tabnova bench speed`, each of which yields the lines of Markdown tables."""
