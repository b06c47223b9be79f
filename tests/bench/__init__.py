"""Benchmarks. Each module's `main` prints its figures, which docs/performance.md holds."""
