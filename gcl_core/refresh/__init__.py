"""Continuing from an earlier run: see docs/refresh.md."""
