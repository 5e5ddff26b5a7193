"""`jaxrl train` as a function."""

from jaxrl.experiments.train.command import train

__all__ = ["train"]
