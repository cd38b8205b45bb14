"""Turns a live model's forward pass into a graph, and leaves the model as it was."""
