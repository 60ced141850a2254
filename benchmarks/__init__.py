"""Benchmarks, run as `python -m benchmarks.NAME`. Their figures are in `docs/`."""
