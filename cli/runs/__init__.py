"""`run`, `show` and `report`."""
