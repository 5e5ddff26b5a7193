"""A pulse, with what its file says about it."""

import dataclasses
import math

import numpy as np

from jaxrl.envs.bloch import GAMMA, Gradient
from jaxrl.envs.pulse.problem import Hardware
from jaxrl.errors import InputError


@dataclasses.dataclass(frozen=True)
class Shaped:
    """A gradient that varies, with a value for each of the pulse's samples."""

    mT_m: np.ndarray
    hardware: Hardware

    @property
    def scale(self) -> np.ndarray:
        return self.mT_m / self.hardware.nominal_mT_m


@dataclasses.dataclass(frozen=True)
class Waveform:
    b1_uT: np.ndarray
    duration_s: float
    use: str = "undefined"  # as Pulseq names it
    gradient: Shaped | None = None

    @property
    def span_s(self) -> float:
        """How long the nominal gradient would take to have the same area."""
        return self.duration_s * (float(self.gradient.scale.mean()) if self.gradient else 1)

    @property
    def slew_T_m_s(self) -> float:
        steps = np.abs(np.diff(self.gradient.mT_m if self.gradient else []))
        return float(steps.max(initial=0)) / 1000 / (self.duration_s / len(self.b1_uT))

    def meant_for(self, hardware: Hardware | None) -> "Waveform":
        """Returns the pulse with that nominal gradient and those limits, if it has a gradient."""
        if self.gradient is None:
            return self
        if hardware is None:
            raise InputError(
                "a pulse whose gradient varies needs a problem with a table [gradient]"
            )
        return dataclasses.replace(self, gradient=Shaped(self.gradient.mT_m, hardware))

    def resampled(self, samples: int, duration_s: float) -> "Waveform":
        own = self.gradient
        gradient = Shaped(resample(own.mT_m, samples), own.hardware) if own else None
        return Waveform(resample(self.b1_uT, samples), duration_s, self.use, gradient)

    def last_s(self, span_s: float) -> float:
        """Returns how long the pulse's last part lasts, if that has this much of its `span_s`."""
        if self.gradient is None:
            return span_s
        step_s = self.duration_s / len(self.b1_uT)
        spans = step_s * np.r_[0, np.cumsum(self.gradient.scale[::-1])]
        return float(np.interp(span_s, spans, step_s * np.arange(len(spans))))

    def felt(self, off_resonance_hz: float = 0.0) -> Gradient | None:
        """Returns the simulator's gradient, where that much of each offset is a spin's own."""
        if self.gradient is None:
            return None
        return Gradient(self.gradient.scale, off_resonance_hz * (1 - self.gradient.scale))


@dataclasses.dataclass(frozen=True)
class Stored:
    """What a file holds. Its `unit` is "shape" if only the samples' ratios mean anything."""

    samples: np.ndarray
    unit: str | None = None
    duration_s: float | None = None
    use: str = "undefined"
    area_deg: float | None = None  # the flip that a shape is for
    integral: float | None = None  # what a scanner takes for the size of the samples' mean
    gradient_mT_m: np.ndarray | None = None
    hardware: Hardware | None = None


def area_deg(b1_uT: np.ndarray, duration_s: float) -> float:
    """Returns the turn that a pulse's area implies, by which scanners set its amplitude."""
    return math.degrees(GAMMA * abs(b1_uT.mean()) * duration_s)


def resample(b1_uT: np.ndarray, samples: int, stretch: float = 1.0) -> np.ndarray:
    """Returns a pulse's means over that many equal steps, which span `stretch` times its length."""
    edges = np.linspace(0, stretch * len(b1_uT), samples + 1)
    area = np.interp(edges, np.arange(len(b1_uT) + 1), np.r_[0, np.cumsum(b1_uT)])
    return np.diff(area) / np.diff(edges)
