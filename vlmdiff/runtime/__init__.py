"""Calling engines: the Backend protocol, the pool of backends and each engine's scheduler."""
