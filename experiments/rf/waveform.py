"""A pulse, with what its file says about it."""

import dataclasses
import math

import numpy as np

from jaxrl.envs.bloch import GAMMA


@dataclasses.dataclass(frozen=True)
class Waveform:
    b1_uT: np.ndarray
    duration_s: float
    use: str = "undefined"  # as Pulseq names it


@dataclasses.dataclass(frozen=True)
class Stored:
    """What a file holds. Its `unit` is "shape" if only the samples' ratios mean anything."""

    samples: np.ndarray
    unit: str | None = None
    duration_s: float | None = None
    use: str = "undefined"
    area_deg: float | None = None  # the flip that a shape is for
    integral: float | None = None  # what a scanner takes for the size of the samples' mean


def area_deg(b1_uT: np.ndarray, duration_s: float) -> float:
    """Returns the turn that a pulse's area implies, by which scanners set its amplitude."""
    return math.degrees(GAMMA * abs(b1_uT.mean()) * duration_s)


def resample(b1_uT: np.ndarray, samples: int, stretch: float = 1.0) -> np.ndarray:
    """Returns a pulse's means over that many equal steps, which span `stretch` times its length."""
    edges = np.linspace(0, stretch * len(b1_uT), samples + 1)
    area = np.interp(edges, np.arange(len(b1_uT) + 1), np.r_[0, np.cumsum(b1_uT)])
    return np.diff(area) / np.diff(edges)
