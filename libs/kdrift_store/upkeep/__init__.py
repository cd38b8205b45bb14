"""What an admin does to stored data: backups, restores and garbage collection."""
