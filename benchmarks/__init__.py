"""Benchmarks of Stepwell. `python -m benchmarks --help` lists them."""
