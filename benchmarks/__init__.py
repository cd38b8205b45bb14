"""Speed and memory measurements. Each module at the top is a program, such as `python -m benchmarks.scaling`."""
