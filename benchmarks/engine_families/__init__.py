"""Tiny checkpoints of five families in real vLLM, LMDeploy and SGLang. docs/engines.md has the table."""
