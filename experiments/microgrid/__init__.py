"""The microgrid study: `jaxrl microgrid train`, `evaluate` and `replay`."""

from jaxrl.experiments.microgrid.scenarios import replay
from jaxrl.experiments.microgrid.study import evaluate, train

__all__ = ["evaluate", "replay", "train"]
