"""`jaxrl bench`: how fast this machine trains, and how many kernels a GPU would launch."""

from jaxrl.experiments.bench import config
from jaxrl.experiments.commands import Study

__all__ = ["run"]

STUDY = Study(__name__, {config.Bench: "command:run"})
__getattr__ = STUDY.export
