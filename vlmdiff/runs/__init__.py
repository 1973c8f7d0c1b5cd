"""A run's life: starting it, following it, storing it and finding it again."""
