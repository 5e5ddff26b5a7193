"""`jaxrl evaluate` as a function, and the loading of any command's agent."""

from jaxrl.experiments.train.evaluation import evaluate, load

__all__ = ["evaluate", "load"]
