"""The races of `python -m benchmarks`. Each times one analysis beside peers: other ways to compute the same result."""
