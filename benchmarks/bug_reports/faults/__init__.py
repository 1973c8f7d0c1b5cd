"""The faulty engines, by stage. Limits in tokens are scaled down to the toy's short prompts."""
