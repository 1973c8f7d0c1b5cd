"""Two engines of which neither can replay, such as two servers. docs/servers.md has the method."""
