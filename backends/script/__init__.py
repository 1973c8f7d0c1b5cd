"""The user's own Python function."""
