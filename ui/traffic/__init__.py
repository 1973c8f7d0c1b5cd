"""The OpenAI-compatible routes, for an app's own requests. See docs/traffic.md."""
