"""Faults rebuilt on the toy model from public bug reports, written without sight of the diagnosis.

The labels are model-labelled, and were fixed before the diagnosis first saw any fault.
"""
