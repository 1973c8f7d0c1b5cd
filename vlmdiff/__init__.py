"""The domain: what a comparison is, how it runs and how it is judged."""

from vlmdiff import compat

__version__ = "0.1.0"

compat.install()
