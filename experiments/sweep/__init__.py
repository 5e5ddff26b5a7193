"""`jaxrl sweep`: many seeds and settings, and what they show."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.sweep import config

__all__ = ["sweep"]

STUDY = Study(__name__, {config.Sweep: "command:sweep"})
__getattr__ = STUDY.export
