"""The log of runs, on SQLite or PostgreSQL."""

import vlmdiff  # noqa: F401 (installs the import hook for moved names)
