"""Golden files: the reference's answers, recorded once. docs/servers.md has the format."""
