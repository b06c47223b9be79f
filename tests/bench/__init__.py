"""Benchmarks. Each `main` prints its figures, which docs/background/performance.md holds."""
