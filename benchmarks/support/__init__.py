"""What the benchmarks share: timers, the networks that they measure, and the unoptimised baseline."""
