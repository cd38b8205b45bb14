"""The recorder, which writes a run folder from the user's own training code."""
