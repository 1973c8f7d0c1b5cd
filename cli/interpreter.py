"""Tuning Python for many answers at once."""

import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""An answer's logprobs are thousands of small objects. At the default of 700, collecting takes most CPU."""


def tune_for_load() -> None:
    """Call it once all is imported."""
    gc.freeze()  # Otherwise each full collection walks every imported module, and stalls all streams.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.setswitchinterval(0.001)  # A thread that holds the database's lock waits this long at each call.
