"""Turning JSON, CSV and XLSX into records, and records into requests."""
