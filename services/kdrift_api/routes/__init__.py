"""The routes, with one file for each resource. Their docstrings are published in the OpenAPI document."""
