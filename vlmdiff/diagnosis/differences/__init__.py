"""What the evidence shows, with no model call."""
