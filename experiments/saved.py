"""`jaxrl evaluate` and `export` as functions, and the loading of any command's agent."""

from jaxrl.experiments.train.evaluation import evaluate, load
from jaxrl.experiments.train.exporting import export

__all__ = ["evaluate", "export", "load"]
