"""Finds the parts of a network: its layers, heads, buffers, and what can reach its logits."""
