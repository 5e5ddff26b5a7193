"""MRI pulse design: `jaxrl rf design`, `generate`, `refine`, `simulate` and `export`."""

from jaxrl.experiments.rf.pulses import export, simulate
from jaxrl.experiments.rf.study import design, generate, refine

__all__ = ["design", "export", "generate", "refine", "simulate"]
