"""The study of curiosity and boredom: `jaxrl maze study`, `replay` and `generate`."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.maze import config

__all__ = ["generate", "replay", "study"]

STUDY = Study(
    __name__,
    {
        config.MazeStudy: "command:study",
        config.MazeReplay: "mazes:replay",
        config.MazeGenerate: "mazes:generate",
    },
    settings="trial:settings",
)
__getattr__ = STUDY.export
