"""Reducing a run to the smallest case that still shows its cause. docs/reducing.md has the method."""
