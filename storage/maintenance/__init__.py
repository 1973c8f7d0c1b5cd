"""Retention, and copies in a bucket."""
