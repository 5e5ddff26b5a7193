"""`jaxrl sweep`: many seeds and settings, and what they show."""

from jaxrl.experiments.sweep.command import sweep

__all__ = ["sweep"]
