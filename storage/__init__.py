"""The database of runs, batches and reviews, on SQLite or PostgreSQL."""

import vlmdiff  # noqa: F401 (installs the import hook for moved names)
