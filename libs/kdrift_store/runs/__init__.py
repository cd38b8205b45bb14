"""Stored runs: registering an upload, listing runs, and editing or deleting them."""
