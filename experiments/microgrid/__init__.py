"""The microgrid study: `jaxrl microgrid train`, `evaluate`, `plan` and `replay`."""

from jaxrl.experiments.microgrid.planner import plan
from jaxrl.experiments.microgrid.scenarios import replay
from jaxrl.experiments.microgrid.study import evaluate, train

__all__ = ["evaluate", "plan", "replay", "train"]
