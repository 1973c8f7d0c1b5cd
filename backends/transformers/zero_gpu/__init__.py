"""transformers on a ZeroGPU Space, which lends a GPU only to a fork of the app's own process.

Importing its modules imports torch, so nothing else does.
"""
