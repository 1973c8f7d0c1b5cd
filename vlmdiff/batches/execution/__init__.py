"""Running a batch: starting, pacing, cancelling and resuming it."""
