"""The benchmark suite. Run it from the root of a checkout: `python -m benchmarks`."""
