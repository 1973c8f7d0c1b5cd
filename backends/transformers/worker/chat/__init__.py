"""Models that come with their own code, and answer through their own `chat` method."""
