"""Giving each of the reference's blocks an engine's input to it, to see which computes otherwise."""
