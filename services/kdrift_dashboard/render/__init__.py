"""Turns pages into HTML, for the browser or for a report."""
