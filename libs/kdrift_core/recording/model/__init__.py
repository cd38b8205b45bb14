"""Runs the user's model, and finds its logits and its weights."""
