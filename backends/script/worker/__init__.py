"""Code that runs in the script's environment, under the rules in backends/workers/__init__.py."""
