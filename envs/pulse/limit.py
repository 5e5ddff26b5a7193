"""A limit on a pulse's profile: its quantity, and the grids on which that is measured."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.envs.pulse import phases
from jaxrl.types import Scalar

Quantity = Literal[
    "mxy", "mz", "mean_mxy", "mean_mz", "signal", "refocusing", "phase_deg", "echo_phase_deg"
]
Rephase = Literal["half", "isodelay"]

# A profile ripples no faster than once in 1 / duration. These count the offsets in such a period.
SEARCH_DENSITY = 16
CHECK_DENSITY = 24
SCALE_DENSITY = 20  # the fewest B1 scales that are checked in a span of 1


class Span(NamedTuple):
    """Evenly spaced values, both ends included."""

    min: float
    max: float
    points: int

    def values(self) -> np.ndarray:
        return np.linspace(*self)


class Grid(NamedTuple):
    """Where a limit is measured, and each place's share in a mean."""

    b1_scales: np.ndarray
    offsets_hz: np.ndarray
    scale_shares: np.ndarray
    offset_shares: np.ndarray


@dataclasses.dataclass(frozen=True)
class Limit:
    """A bound on one quantity over a band of offsets and a span of B1 scales.

    `mean_mxy` and `mean_mz` are bounded on average. `signal` is the size of the band's mean
    rephased Mx + iMy, averaged over the scales. The others are bounded at every point: `refocusing`
    is |β|², and the phases are the distances of Mxy's and β²'s from their least-squares lines.
    """

    name: str
    quantity: Quantity
    band_hz: Span
    both_sides: bool  # the band's mirror image counts too
    b1_scales: Span
    bound: float
    sign: int  # 1 if the bound is the most that is allowed, and −1 if it is the least
    ideal: float  # midway between two bounds, or else the best value that there is
    weight: float  # in the reward
    rephase: Rephase = "half"  # how much precession `signal` undoes

    @property
    def pointwise(self) -> bool:
        return self.quantity not in ("mean_mxy", "mean_mz", "signal")

    @property
    def phase(self) -> bool:
        return self.quantity.endswith("_deg")

    @property
    def resting(self) -> bool:
        """Whether its band is a stopband, whose spins should stay at rest."""
        return not self.phase and self.ideal == self.quantity.endswith("mz")

    def covers(self, offsets_hz: np.ndarray) -> np.ndarray:
        sides = np.outer((1, -1)[: 1 + self.both_sides], offsets_hz)
        return ((sides >= self.band_hz.min) & (sides <= self.band_hz.max)).any(0)

    def excess(self, value: Any) -> Any:
        """Returns how far a value is past the bound; the limit holds where that is 0 or less."""
        return self.sign * (value - self.bound)

    def grid(self, duration_s: float, dense: bool) -> Grid:
        """Returns the stated grid, made finer if it could miss a ripple; or a thin one for search.

        The thin grid of a mean is Gauss's rule for the stated one, so the two means agree.
        """
        band, scales = self.band_hz, self.b1_scales
        periods, spread = (band.max - band.min) * duration_s, scales.max - scales.min
        if dense:
            offsets = _finer(band, CHECK_DENSITY * periods * self.pointwise)
            strengths = _finer(scales, SCALE_DENSITY * spread * self.pointwise)
        elif self.pointwise:
            count = phase_points(periods) if self.phase else 1 + math.ceil(SEARCH_DENSITY * periods)
            offsets = _even(band, count)
            strengths = _even(scales, 1 + 2 * math.ceil(2 * spread))  # the middle one too
        else:
            offsets = _gauss(band, 6 + math.ceil(2 * periods))
            strengths = _gauss(scales, 4 + math.ceil(5 * spread))
        places, shares = offsets
        if self.both_sides:
            places, shares = np.r_[-places[::-1], places], np.r_[shares[::-1], shares] / 2
        return Grid(strengths[0], places, strengths[1], shares)

    def curves(self, m: ArrayLike, grid: Grid, duration_s: Scalar) -> Array:
        """Returns what is bounded, or averaged, at each place, `[..., scales, offsets]`.

        `m` is the simulator's `response` on the grid. For `signal` it is the rephased Mx + iMy.
        """
        mx, my, mz, *echo = jnp.unstack(jnp.asarray(m), axis=-1)
        if self.quantity.endswith("mxy"):
            return _size(mx, my)
        if self.quantity.endswith("mz"):
            return mz
        if self.quantity == "refocusing":
            return (1 - mz) / 2

        def sides(x: Any) -> Any:  # each has a line of its own
            return x.reshape(*x.shape[:-1], 1 + self.both_sides, -1)

        offsets = sides(grid.offsets_hz)
        if self.quantity == "echo_phase_deg":
            values = sides(echo[0] + 1j * echo[1])
        else:
            values = phases.undelayed(sides(mx + 1j * my), offsets, duration_s / 2)
        if self.phase:
            return jnp.degrees(jnp.abs(phases.line(values, offsets)[1])).reshape(mz.shape)
        if self.rephase == "isodelay":  # one gradient serves all scales and sides
            delays, _ = phases.line(values, offsets, sides(_size(mx, my) * grid.offset_shares))
            delay = (delays.mean(-1) * grid.scale_shares).sum(-1)
            values = phases.undelayed(values, offsets, delay[..., None, None, None])
        return values.reshape(mz.shape)

    def measure(self, m: Array, grid: Grid, duration_s: Scalar) -> Array:
        """Returns the quantity at each point, `[..., points]`. A mean is one."""
        values = self.curves(m, grid, duration_s)
        if self.pointwise:
            return jax.lax.collapse(values, values.ndim - 2)
        means = (values * grid.offset_shares).sum(-1)
        means = _size(means.real, means.imag) if self.quantity == "signal" else means
        return (means * grid.scale_shares).sum(-1, keepdims=True)


def phase_points(periods: float) -> int:
    """Returns the offsets in a phase's band. Search and check share them, and so its line."""
    return 2 + int(CHECK_DENSITY * periods)


def _size(x: Array, y: Array) -> Array:
    return jnp.sqrt(x * x + y * y + 1e-20)  # the root has no slope at 0


def _even(span: Span, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.linspace(span.min, span.max, count), np.full(count, 1 / count)


def _finer(span: Span, gaps: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the span's own values, and enough between them to leave at least that many gaps."""
    parts = math.ceil(gaps / max(span.points - 1, 1) - 1e-9)
    return _even(span, 1 + (span.points - 1) * max(parts, 1))


def _gauss(span: Span, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` places and shares with the span's own mean of any polynomial of degree
    below 2 · `count`: the rule of Golub and Welsch (1969) for Gram's polynomials."""
    if count >= span.points:
        return _even(span, span.points)
    k = np.arange(1.0, count)
    couplings = k * np.sqrt((span.points**2 - k**2) / (4 * k**2 - 1)) / (span.points - 1)
    places, vectors = np.linalg.eigh(np.diag(couplings, -1))
    return (span.max + span.min) / 2 + (span.max - span.min) / 2 * places, vectors[0] ** 2
