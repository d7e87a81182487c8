"""Benchmarks and plots for maintainers."""
