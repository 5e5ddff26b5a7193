"""Curiosity on Super Mario Bros: `jaxrl mario train` and `replay`."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.mario import config

__all__ = ["replay", "train"]

STUDY = Study(
    __name__,
    {config.MarioTrain: "study:train", config.MarioReplay: "film:replay"},
    settings="study:settings",
    make="players:make",
    evaluate="study:evaluate",
)
__getattr__ = STUDY.export
