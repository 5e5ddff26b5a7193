"""`jaxrl tune`: a search for the best settings."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.tune import config

__all__ = ["tune"]

STUDY = Study(__name__, {config.Tune: "command:tune"})
__getattr__ = STUDY.export
