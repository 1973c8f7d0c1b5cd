"""Finding causes in inputs that a server hides: control requests locate the stage, then steps are tried."""
