"""What all commands share: the folder, resuming, progress, logging and plots."""

from jaxrl.experiments.runs.result import Result

__all__ = ["Result"]
