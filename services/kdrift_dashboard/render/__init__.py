"""Turns pages into HTML, for the browser or for a report. No other folder knows that panels are sent as HTML."""
