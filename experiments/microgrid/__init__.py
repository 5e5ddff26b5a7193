"""The microgrid study: `jaxrl microgrid train`, `sweep`, `evaluate`, `plan` and `replay`."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.microgrid import config

__all__ = ["evaluate", "plan", "replay", "sweep", "train"]

STUDY = Study(
    __name__,
    {
        config.MicrogridTrain: "study:train",
        config.MicrogridSweep: "sweeps:sweep",
        config.MicrogridEvaluate: "study:evaluate",
        config.MicrogridPlan: "planner:plan",
        config.MicrogridReplay: "scenarios:replay",
    },
    settings="operators:settings",
    make="operators:make",
    evaluate="study:evaluate_on_test_days",
)
__getattr__ = STUDY.export
