"""Decides whether a restarted script continues the recorded experiment."""
