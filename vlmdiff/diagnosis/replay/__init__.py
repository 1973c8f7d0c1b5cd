"""Scoring an engine's answer on the reference, to tell rounding noise from a fault."""
