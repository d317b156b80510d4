"""Benchmarks beside their peers. Run them with ``python -m benchmarks``."""
