"""Starting engines: their environments, GPUs and processes."""
