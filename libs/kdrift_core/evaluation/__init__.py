"""Runs networks on a task's samples: scores, gradients, and the search for filters to restore."""
