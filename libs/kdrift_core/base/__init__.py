"""Plumbing that knows nothing of runs or networks."""
