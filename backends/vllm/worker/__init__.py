"""What vlmdiff's plugin adds to a vLLM that it launches, to record inside the model."""
