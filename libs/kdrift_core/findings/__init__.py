"""Conclusions drawn from results, for the command line and the dashboard. Nothing here loads torch."""
