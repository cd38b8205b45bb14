"""Loads the image data sets that benchmarks are made from."""
