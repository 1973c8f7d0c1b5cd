"""The other side of `vlmdiff.compare`, in its child process."""
