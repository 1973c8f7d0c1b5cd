"""The examples on the Compare page."""
