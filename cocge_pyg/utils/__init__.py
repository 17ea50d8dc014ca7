"""Plumbing that knows nothing of compositions."""
