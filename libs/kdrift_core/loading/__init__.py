"""Opens a stored run: checks its files, and builds its networks once they give the recorded logits."""
