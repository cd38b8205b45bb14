"""Reads the user's data sets, and stores each task's samples."""
