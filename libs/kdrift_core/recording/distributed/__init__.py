"""Recording from several processes, and from a sharded model."""
