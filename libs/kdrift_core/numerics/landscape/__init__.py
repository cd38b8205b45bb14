"""The plane through a task's checkpoints, and the loss landscape on that plane."""
