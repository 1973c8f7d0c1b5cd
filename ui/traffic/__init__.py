"""The OpenAI-compatible routes, for an app's own requests. See docs/api.md."""
