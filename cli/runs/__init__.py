"""`run`, `show`, `reduce` and `report`."""
