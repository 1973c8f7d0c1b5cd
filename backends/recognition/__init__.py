"""`engine = "openai"`: working out which server is at an address, and using its own adapter."""
