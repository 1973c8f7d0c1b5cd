"""The History page's queries and their index."""
