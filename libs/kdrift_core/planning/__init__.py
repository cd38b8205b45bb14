"""Which analyses a run needs, in which order, and under which keys their results are cached."""
