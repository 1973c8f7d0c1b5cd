"""Comparing two token sequences, texts or pixel tensors. The pages and the diagnosis both use it."""
