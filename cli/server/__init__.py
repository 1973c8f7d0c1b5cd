"""`serve`, `users`, `backup` and `space`."""
