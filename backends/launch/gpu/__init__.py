"""The GPUs of this machine, and where each engine goes on them."""
