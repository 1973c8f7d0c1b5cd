"""Engines: how each is started, asked and read."""

import vlmdiff  # noqa: F401 (installs the import hook for moved names)
