"""Callbacks that record from Lightning, Transformers and Avalanche. Each needs its framework, and drives `Recorder`."""
