"""Accounts, roles and visitors' quotas."""
