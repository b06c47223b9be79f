"""Benchmarks. Each module's `main` prints its figures; docs/performance.md holds the current ones."""
