"""Differences that a team has accepted. docs/servers.md has the format and the rules."""
