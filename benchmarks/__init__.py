"""Races between jaxrl and its peers or baselines, on the same work. It is not installed.

In a checkout, `python -m benchmarks --help` lists them. A peer's Python imports this package too,
so `worker`, `peer` and `baselines3` need nothing of jaxrl.
"""
