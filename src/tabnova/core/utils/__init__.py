"""Messages, atomic writes, deadlines and the version."""
