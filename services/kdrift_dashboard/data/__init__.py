"""What the dashboard reads: runs and results from the API, and the selection from the URL."""
