"""Reducing a run to the smallest case that still shows its cause. docs/comparing.md has the method."""
