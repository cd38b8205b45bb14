"""The mutual information between filters and labels, and quick ways to compute its entropies."""
