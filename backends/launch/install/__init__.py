"""The environments in which engines run."""
