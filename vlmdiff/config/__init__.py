"""vlmdiff.toml and its tables."""
