"""`jaxrl bench`: each part beside its peer or a baseline, on the same work."""

from jaxrl.experiments.bench import config
from jaxrl.experiments.commands import Study

__all__ = ["run"]

STUDY = Study(__name__, {config.Bench: "suite:run"})
__getattr__ = STUDY.export
