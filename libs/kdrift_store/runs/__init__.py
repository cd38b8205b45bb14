"""The stored runs and their labels."""
