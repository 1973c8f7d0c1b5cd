"""Code that runs in transformers' environment, under the rules in backends/workers/__init__.py."""
