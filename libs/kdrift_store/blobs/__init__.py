"""Blobs, manifests and results, stored under their hashes in a folder or an S3 bucket."""
