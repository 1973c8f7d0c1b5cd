"""`check` and `batch`."""
