"""`jaxrl evaluate` and `export` as functions, and the loading of any command's agent."""

from jaxrl.experiments.train import evaluate, export
from jaxrl.experiments.train.evaluation import load

__all__ = ["evaluate", "export", "load"]
