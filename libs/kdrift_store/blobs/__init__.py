"""The blob store: uploaded files, manifests and results, in a folder or an S3 bucket."""
