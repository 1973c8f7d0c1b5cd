"""Code that runs in LMDeploy's environment, under the rules in backends/workers/__init__.py."""
