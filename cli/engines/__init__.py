"""`doctor` and `worker`."""
