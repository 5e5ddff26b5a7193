"""Whether a pulse meets a problem's limits. Nothing else may say that it does."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from jaxrl.envs import bloch
from jaxrl.envs.pulse import Problem
from jaxrl.experiments.rf import slices
from jaxrl.experiments.rf.waveform import Shaped, Waveform


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A pulse, and its figures on the dense grids by the plain simulator in float64."""

    problem: Problem  # with the pulse's own duration
    b1_uT: np.ndarray
    figures: np.ndarray
    gradient: Shaped | None = None

    @property
    def energy(self) -> float:
        return float(bloch.energy(self.b1_uT, self.problem.duration_s))

    @property
    def step_uT(self) -> float:
        return float(np.abs(np.diff(self.b1_uT)).max(initial=0))

    @property
    def pulse(self) -> Waveform:
        return Waveform(
            self.b1_uT, self.problem.duration_s, slices.use_of(self.problem), self.gradient
        )

    @functools.cached_property
    def slice(self) -> slices.Slice:
        return slices.describe(self.pulse)

    @property
    def holds(self) -> bool:
        return all(row["holds"] for row in self.rows())

    def rank(self) -> tuple[float, float]:
        """Returns what orders pulses: how far they are past the limits, and then the aim."""
        problem, peak = self.problem, float(np.abs(self.b1_uT).max())
        pairs = zip(problem.limits, self.figures, strict=True)
        excess = sum(max(x.excess(v), 0) * (math.radians(1) if x.phase else 1) for x, v in pairs)
        excess += max(self.step_uT - (problem.max_step_uT or math.inf), 0) / problem.peak_uT
        if self.gradient:
            excess += max(self.pulse.slew_T_m_s / self.gradient.hardware.slew_T_m_s - 1, 0)
        aims = {"energy": self.energy, "peak": peak, "duration": problem.duration_s}
        return excess, aims[problem.minimize]

    def rows(self) -> list[dict[str, Any]]:
        """Returns each limit's name, value and bound, and whether it holds. The peak is last."""
        pairs = zip(self.problem.limits, self.figures, strict=True)
        entries = [(limit.name, float(value), limit.sign, limit.bound) for limit, value in pairs]
        if self.problem.max_step_uT is not None:
            entries.append(("max_step_uT", self.step_uT, 1, self.problem.max_step_uT))
        if self.problem.zero_ends:
            entries.append(("zero_ends", float(np.abs(self.b1_uT[[0, -1]]).max()), 1, 0.0))
        if self.gradient:
            hardware = self.gradient.hardware
            entries.append(("max_mT_m", float(self.gradient.mT_m.max()), 1, hardware.max_mT_m))
            entries.append(("slew_T_m_s", self.pulse.slew_T_m_s, 1, hardware.slew_T_m_s))
        entries.append(("peak_uT", float(np.abs(self.b1_uT).max()), 1, self.problem.peak_uT))
        return [
            {
                "name": name,
                "value": value,
                "at_most" if sign > 0 else "at_least": bound,
                "holds": sign * (value - bound) <= 0,
            }
            for name, value, sign, bound in entries
        ]

    def summary(self) -> dict[str, Any]:
        described = slices.summary(self.pulse, self.slice)
        return described | {"limits_hold": self.holds, "limits": self.rows()}

    def failure(self) -> str | None:
        """Returns the limits that it breaks, in words."""
        broken = []
        for row in self.rows():
            if not row["holds"]:
                side = "at_most" if "at_most" in row else "at_least"
                bound = f"{side.replace('_', ' ')} {row[side]:g}"
                broken.append(f"{row['name']} is {row['value']:.6g}, and must be {bound}")
        return f"the closest pulse found breaks limits: {'; '.join(broken)}" if broken else None


def judge(problem: Problem, pulse: Waveform) -> Verdict:
    """Returns the verdict on a pulse once it is cut to its peaks, and rounded as in its file."""
    amplitude = np.minimum(np.abs(pulse.b1_uT), problem.peak_uT * (1 - 1e-7))
    if problem.zero_ends:
        amplitude[[0, -1]] = 0
    b1_uT, gradient = _rounded(amplitude) * np.exp(1j * _rounded(np.angle(pulse.b1_uT))), None
    if hardware := problem.gradient:
        mT_m = pulse.gradient.mT_m if pulse.gradient else np.full(len(b1_uT), hardware.nominal_mT_m)
        gradient = Shaped(_rounded(mT_m.clip(0, hardware.max_mT_m * (1 - 1e-7))), hardware)
    return as_given(problem, Waveform(b1_uT, pulse.duration_s, gradient=gradient))


def as_given(problem: Problem, pulse: Waveform) -> Verdict:
    """Returns the verdict on a pulse as it is, with its own duration."""
    problem = dataclasses.replace(problem, duration_s=pulse.duration_s)
    gradient = pulse.gradient.mT_m.tobytes() if pulse.gradient else b""
    figures = _check(problem, pulse.b1_uT.astype(complex).tobytes(), gradient)
    return Verdict(problem, pulse.b1_uT, figures, pulse.gradient)


@functools.lru_cache(4)
def _check(problem: Problem, samples: bytes, gradient: bytes) -> np.ndarray:
    b1_uT = np.frombuffer(samples, complex)
    return problem.check(b1_uT, np.frombuffer(gradient) if gradient else None)


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.char.mod("%.9g", values).astype(float)
