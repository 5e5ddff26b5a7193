"""Whether a pulse meets a problem's limits. Nothing else may say that it does."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxrl.envs import bloch
from jaxrl.envs.pulse import Problem

__all__: list[str] = []


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A pulse, and its figures on the dense grids by the plain simulator in float64."""

    problem: Problem
    b1_uT: np.ndarray
    figures: np.ndarray

    @property
    def energy(self) -> float:
        return float(bloch.energy(self.b1_uT, self.problem.duration_s))

    @property
    def holds(self) -> bool:
        return all(row["holds"] for row in self.rows())

    def rank(self) -> tuple[float, float]:
        """Returns what orders pulses: how far they are past the limits, and then their energy."""
        pairs = zip(self.problem.limits, self.figures, strict=True)
        return sum(max(limit.excess(value), 0) for limit, value in pairs), self.energy

    def rows(self) -> list[dict[str, Any]]:
        """Returns each limit's name, value and bound, and whether it holds. The peak is last."""
        pairs = zip(self.problem.limits, self.figures, strict=True)
        entries = [(limit.name, float(value), limit.sign, limit.bound) for limit, value in pairs]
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
        return {"energy": self.energy, "limits_hold": self.holds, "limits": self.rows()}

    def failure(self) -> str | None:
        """Returns the limits that it breaks, in words."""
        broken = []
        for row in self.rows():
            if not row["holds"]:
                side = "at_most" if "at_most" in row else "at_least"
                bound = f"{side.replace('_', ' ')} {row[side]:g}"
                broken.append(f"{row['name']} is {row['value']:.6g}, and must be {bound}")
        return f"the closest pulse found breaks limits: {'; '.join(broken)}" if broken else None


def judge(problem: Problem, b1_uT: np.ndarray) -> Verdict:
    """Returns the verdict on a pulse once it is cut to the peak, and rounded as in its file."""
    amplitude = np.minimum(np.abs(b1_uT), problem.peak_uT * (1 - 1e-7))
    rounded = [np.char.mod("%.9g", x).astype(float) for x in (amplitude, np.angle(b1_uT))]
    return _judge(problem, (rounded[0] * np.exp(1j * rounded[1])).tobytes())


@functools.lru_cache(4)
def _judge(problem: Problem, samples: bytes) -> Verdict:
    b1_uT = np.frombuffer(samples, complex)
    return Verdict(problem, b1_uT, problem.check(b1_uT))
