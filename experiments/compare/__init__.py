"""`jaxrl compare`: methods over tasks and seeds, as a paper shows them."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.compare import config

__all__ = ["compare"]

STUDY = Study(__name__, {config.Compare: "command:compare"})
__getattr__ = STUDY.export
