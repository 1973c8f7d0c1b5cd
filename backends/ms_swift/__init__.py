"""ms-swift's `swift deploy`."""
