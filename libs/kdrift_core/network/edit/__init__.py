"""Makes networks with other weights: interventions, restored filters and points between checkpoints."""
