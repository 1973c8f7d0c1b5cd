"""Model calls that locate a cause and prove it."""
