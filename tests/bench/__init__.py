"""Benchmarks. Each module's `main` prints its figures, which docs/background/performance.md holds."""
