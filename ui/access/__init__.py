"""Who gets in, and to what. Every request passes through middleware.py."""
