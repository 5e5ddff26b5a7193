"""MRI pulse design: `jaxrl rf design`, `generate`, `refine`, `simulate` and `export`."""

from jaxrl.experiments.commands import Study
from jaxrl.experiments.rf import config

__all__ = ["design", "export", "generate", "refine", "simulate"]

STUDY = Study(
    __name__,
    {
        config.RfDesign: "study:design",
        config.RfGenerate: "study:generate",
        config.RfRefine: "study:refine",
        config.RfSimulate: "pulses:simulate",
        config.RfExport: "pulses:export",
    },
)
__getattr__ = STUDY.export
