"""What health checks and metrics read."""
