"""Timings. Run `python -m tests.benchmark --help`; docs/performance.md has the figures."""
