"""Writing, reading and deleting runs."""
