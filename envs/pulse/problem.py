"""A pulse design problem, and how pulses measure up to it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs import bloch
from jaxrl.envs.bloch.simulator import response
from jaxrl.envs.pulse.limit import SEARCH_DENSITY, Limit
from jaxrl.types import Scalar
from jaxrl.utils import in_float64

Aim = Literal["energy", "peak", "duration"]

ENERGY_PRICE = 1e-5  # in the reward, for each G²·µs
PEAK_PRICE = 0.1  # there too, where the peak is the aim, for all of `peak_uT`
LONGEST = 1.1  # the largest share of the duration that `measure_shortened` takes
LARGEST_AREA = 1.5  # of a designed gradient, over the nominal one's in the problem's duration


@dataclasses.dataclass(frozen=True)
class Hardware:
    """What a gradient that varies may do. An offset is a spin's under the nominal gradient.

    Of that offset, 0 or ±`off_resonance_hz` is the spin's own, and does not follow the gradient.
    """

    nominal_mT_m: float
    max_mT_m: float
    slew_T_m_s: float
    off_resonance_hz: float = 0.0

    @property
    def ceiling(self) -> tuple[float, float]:
        """That of a `bloch.Gradient`, with room for a search to overshoot its limits."""
        return 1.05 * self.max_mT_m / self.nominal_mT_m, 1.05 * LARGEST_AREA

    @property
    def shifts_hz(self) -> np.ndarray:
        return np.unique([-self.off_resonance_hz, 0, self.off_resonance_hz])


@dataclasses.dataclass(frozen=True)
class Problem:
    """The least energy, peak or duration of `samples` samples, within all the limits.

    `peak_uT` and `duration_s` are the most that is allowed, even where they are the aim.
    """

    duration_s: float
    samples: int
    peak_uT: float
    limits: tuple[Limit, ...]
    minimize: Aim = "energy"
    max_step_uT: float | None = None  # between neighbouring complex samples
    zero_ends: bool = False  # the first sample and the last are 0
    gradient: Hardware | None = None  # with it, the gradient is designed too

    def measure(self, b1_uT: Array, dense: bool = False) -> list[Array]:
        """Returns for each limit its quantity at each point, `[..., points]`. A mean is one."""

        def simulate(scales: np.ndarray, offsets: np.ndarray, echo: bool) -> Array:
            return response(b1_uT[..., None, :], self.duration_s, offsets, scales, echo=echo)

        return _measure(self, simulate, int(dense), self.duration_s)

    def figures(self, b1_uT: Array, dense: bool = False) -> Array:
        """Returns each limit's worst value, `[..., limits]`."""
        return self._worst(self.measure(b1_uT, dense))

    def check(self, b1_uT: np.ndarray, gradient_mT_m: np.ndarray | None = None) -> np.ndarray:
        """Returns one pulse's `figures` on the dense grids, by the plain simulator in float64."""
        b1_uT = np.asarray(b1_uT, complex)
        with in_float64():
            if self.gradient is None or gradient_mT_m is None:
                return np.asarray(
                    jax.jit(Problem.figures, static_argnums=(0, 2))(self, b1_uT, True)
                )
            scale = gradient_mT_m / self.gradient.nominal_mT_m
            finer = max(math.ceil(scale.mean()), 1)  # the profile ripples that much faster
            measure = jax.jit(measure_varying, static_argnums=(0, 4))
            return np.asarray(self._worst(measure(self, b1_uT, scale, 1.0, finer)))

    def _worst(self, measured: list[Array]) -> Array:
        pairs = zip(self.limits, measured, strict=True)
        return jnp.stack([limit.sign * (limit.sign * x).max(-1) for limit, x in pairs], axis=-1)

    def reward(self, b1_uT: Array, figures: Array) -> Array:
        """Returns the reward of Shin et al. (2021), `[...]`, given the pulses' `figures`.

        A mean earns its value up to its bound. A pointwise limit costs its worst excess, and
        a phase's is in radians. So does a step, as a share of the peak.
        """
        total = -ENERGY_PRICE * bloch.energy(b1_uT, self.duration_s)
        for limit, value in zip(self.limits, jnp.unstack(figures, axis=-1), strict=True):
            full = 0 if limit.pointwise else -limit.sign * limit.bound
            weight = math.radians(limit.weight) if limit.phase else limit.weight
            total += weight * (full - jnp.maximum(limit.excess(value), 0))

        def largest(b1_uT: Array) -> Array:  # the root has no slope at 0
            return jnp.sqrt((b1_uT.real**2 + b1_uT.imag**2).max(-1) + 1e-20)

        if self.minimize == "peak":
            total -= PEAK_PRICE * largest(b1_uT) / self.peak_uT
        if self.max_step_uT is not None:
            total -= jnp.maximum(largest(jnp.diff(b1_uT)) - self.max_step_uT, 0) / self.peak_uT
        return jnp.asarray(total)

    def ripples(self, figures: np.ndarray) -> np.ndarray:
        """Returns the worst distance from the ideal in the passband and the stopband, `[..., 2]`.

        A stopband is one whose spins should stay at rest. Means count only for a kind of band that
        has no pointwise limit. Phases never count. With no limit at all, the ripple is NaN.
        """
        found = np.full((*figures.shape[:-1], 2), np.nan, figures.dtype)
        distances = np.abs(figures - [limit.ideal for limit in self.limits])
        pointwise = np.array([limit.pointwise for limit in self.limits])
        stop, phase = np.array([(limit.resting, limit.phase) for limit in self.limits]).T
        for band, own in enumerate([~stop & ~phase, stop]):
            if own.any():
                own = own & pointwise if (own & pointwise).any() else own
                found[..., band] = distances[..., own].max(-1)
        return found


def measure_shortened(problem: Problem, b1_uT: Array, share: Array) -> list[Array]:
    """Returns `measure` for a pulse that turns spins as `b1_uT` does, in a `share` of the time.

    It does at an offset f what `b1_uT` does at `share`·f. The fast path's offsets are fixed, so
    those are read off an even grid, by cubic interpolation.
    """
    gap = 1 / (SEARCH_DENSITY * problem.duration_s)

    def simulate(scales: np.ndarray, offsets: np.ndarray, echo: bool) -> Array:
        ends = LONGEST * np.array([min(offsets.min(), 0), max(offsets.max(), 0)]) / gap
        nodes = np.arange(math.floor(ends[0]) - 2, math.ceil(ends[1]) + 3)
        m = response(b1_uT, problem.duration_s, gap * nodes, scales, echo=echo)
        places = share * (offsets / gap)
        below = jnp.floor(places)
        t = places - below
        weights = (
            -t * (t - 1) * (t - 2) / 6,
            (t + 1) * (t - 1) * (t - 2) / 2,
            -(t + 1) * t * (t - 2) / 2,
            (t + 1) * t * (t - 1) / 6,
        )
        taps = below.astype(int) - nodes[0] + np.arange(-1, 3)[:, None]
        return (m[:, taps] * jnp.stack(weights)[..., None]).sum(1)

    return _measure(problem, simulate, 0, share * problem.duration_s)


def measure_varying(
    problem: Problem, b1_uT: Array, scale: Array, share: Scalar, finer: int = 0
) -> list[Array]:
    """Returns `measure` for a pulse under `scale` × the nominal gradient, on and off resonance.

    The pulse may take only a `share` of the time, if it and its gradient are stronger by as much.
    For the thin grids, `scale` must keep to the hardware's `ceiling`.
    """
    hardware = problem.gradient
    assert hardware
    shifts_hz = hardware.shifts_hz[:, None, None] * (share - scale)
    gradient = bloch.Gradient(scale, shifts_hz, None if finer else hardware.ceiling)

    def simulate(scales: np.ndarray, offsets: np.ndarray, echo: bool) -> Array:
        return response(b1_uT, problem.duration_s, offsets, scales, gradient=gradient, echo=echo)

    return [
        x.ravel() for x in _measure(problem, simulate, finer, scale.mean() * problem.duration_s)
    ]


def _measure(problem: Problem, simulate: Callable, finer: int, span_s: Scalar) -> list[Array]:
    """With a `finer` of 0 the grids are the thin ones, and else dense for that many durations."""
    grids = [limit.grid(problem.duration_s * max(finer, 1), finer > 0) for limit in problem.limits]
    echo = any(limit.quantity == "echo_phase_deg" for limit in problem.limits)
    found: dict[int, Array] = {}
    for scales in dict.fromkeys(tuple(grid.b1_scales) for grid in grids):
        # Limits with the same scales share one simulation.
        own = {i: g.offsets_hz for i, g in enumerate(grids) if tuple(g.b1_scales) == scales}
        m = simulate(np.array(scales), np.concatenate(list(own.values())), echo)
        ends = np.cumsum([len(x) for x in own.values()])
        found |= dict(zip(own, jnp.split(m, ends[:-1], axis=-2), strict=True))
    return [problem.limits[i].measure(found[i], grid, span_s) for i, grid in enumerate(grids)]
