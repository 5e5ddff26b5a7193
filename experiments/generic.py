"""`jaxrl train` as a function."""

from jaxrl.experiments.train import train

__all__ = ["train"]
