"""Reports and reproduction scripts, to attach to an engine's bug report."""
