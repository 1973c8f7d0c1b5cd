"""Review queues and votes."""
