"""Analyses of prompts, pixels and token choices that several stages share."""
