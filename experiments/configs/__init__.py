"""What each command takes. A field is a flag, and its docstring the flag's help."""

from jaxrl.experiments.configs.bench import Bench
from jaxrl.experiments.configs.mario import MarioReplay, MarioTrain
from jaxrl.experiments.configs.maze import MazeGenerate, MazeReplay, MazeStudy
from jaxrl.experiments.configs.microgrid import (
    MicrogridEvaluate,
    MicrogridPlan,
    MicrogridReplay,
    MicrogridTrain,
)
from jaxrl.experiments.configs.rf import RfDesign, RfExport, RfGenerate, RfRefine, RfSimulate
from jaxrl.experiments.configs.sweep import Sweep
from jaxrl.experiments.configs.train import Evaluate, Train

__all__ = [
    "Bench",
    "Evaluate",
    "MarioReplay",
    "MarioTrain",
    "MazeGenerate",
    "MazeReplay",
    "MazeStudy",
    "MicrogridEvaluate",
    "MicrogridPlan",
    "MicrogridReplay",
    "MicrogridTrain",
    "RfDesign",
    "RfExport",
    "RfGenerate",
    "RfRefine",
    "RfSimulate",
    "Sweep",
    "Train",
]
