"""The code that all workers share. Each engine's own part is in backends/ENGINE/worker/.

Both run in the engine's environment, so they must work on Python 3.10 and import only each other, the
standard library and the engine's own dependencies. docs/architecture.md describes the protocol.
"""
