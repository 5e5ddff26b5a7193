"""The command line. It imports JAX only once the flags are good."""

from jaxrl.experiments.cli.dispatch import main

__all__ = ["main"]
