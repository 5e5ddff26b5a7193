"""A pulse design problem, and how pulses measure up to it."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs import bloch
from jaxrl.utils import in_float64

__all__: list[str] = []

Quantity = Literal["mxy", "mz", "mean_mxy", "mean_mz", "signal"]

# A profile ripples no faster than once in 1 / duration. These count the offsets in such a period.
SEARCH_DENSITY = 16
CHECK_DENSITY = 24
SCALE_DENSITY = 20  # the fewest B1 scales that are checked in a span of 1
ENERGY_PRICE = 1e-5  # in the reward, for each G²·µs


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

    `mxy` and `mz` are bounded at every point, and `mean_mxy` and `mean_mz` on average. `signal`
    is the size of the band's mean rephased Mx + iMy, averaged over the scales.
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

    @property
    def pointwise(self) -> bool:
        return self.quantity in ("mxy", "mz")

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
            offsets = _even(band, 1 + math.ceil(SEARCH_DENSITY * periods))
            strengths = _even(scales, 1 + 2 * math.ceil(2 * spread))  # the middle one too
        else:
            offsets = _gauss(band, 6 + math.ceil(2 * periods))
            strengths = _gauss(scales, 4 + math.ceil(5 * spread))
        places, shares = offsets
        if self.both_sides:
            places, shares = np.r_[-places[::-1], places], np.r_[shares[::-1], shares] / 2
        return Grid(strengths[0], places, strengths[1], shares)


@dataclasses.dataclass(frozen=True)
class Problem:
    """The least energy in `samples` samples of at most `peak_uT`, within all the limits."""

    duration_s: float
    samples: int
    peak_uT: float
    limits: tuple[Limit, ...]

    def measure(self, b1_uT: Array, dense: bool = False) -> list[Array]:
        """Returns for each limit its quantity at each point, `[..., points]`. A mean is one."""
        grids = [limit.grid(self.duration_s, dense) for limit in self.limits]
        found: dict[int, Array] = {}
        for scales in dict.fromkeys(tuple(grid.b1_scales) for grid in grids):
            # Limits with the same scales share one simulation.
            own = {i: g.offsets_hz for i, g in enumerate(grids) if tuple(g.b1_scales) == scales}
            offsets = np.concatenate(list(own.values()))
            m = bloch.magnetization(b1_uT[..., None, :], self.duration_s, offsets, np.array(scales))
            ends = np.cumsum([len(x) for x in own.values()])
            found |= dict(zip(own, jnp.split(m, ends[:-1], axis=-2), strict=True))
        return [self._quantity(self.limits[i], grid, found[i]) for i, grid in enumerate(grids)]

    def figures(self, b1_uT: Array, dense: bool = False) -> Array:
        """Returns each limit's worst value, `[..., limits]`."""
        pairs = zip(self.limits, self.measure(b1_uT, dense), strict=True)
        return jnp.stack([limit.sign * (limit.sign * x).max(-1) for limit, x in pairs], axis=-1)

    def check(self, b1_uT: np.ndarray) -> np.ndarray:
        """Returns one pulse's `figures` on the dense grids, by the plain simulator in float64."""
        with in_float64():
            figures = jax.jit(Problem.figures, static_argnums=(0, 2))
            return np.asarray(figures(self, np.asarray(b1_uT, complex), True))

    def reward(self, b1_uT: Array, figures: Array) -> Array:
        """Returns the reward of Shin et al. (2021), `[...]`, given the pulses' `figures`.

        A mean earns its value up to its bound. A pointwise limit costs its worst excess.
        """
        total = -ENERGY_PRICE * bloch.energy(b1_uT, self.duration_s)
        for limit, value in zip(self.limits, jnp.unstack(figures, axis=-1), strict=True):
            full = 0 if limit.pointwise else -limit.sign * limit.bound
            total += limit.weight * (full - jnp.maximum(limit.excess(value), 0))
        return jnp.asarray(total)

    def ripples(self, figures: np.ndarray) -> np.ndarray:
        """Returns the worst distance from the ideal in the passband and the stopband, `[..., 2]`.

        A stopband is one whose spins should stay at rest. Means count only for a kind of band that
        has no pointwise limit. With no limit at all, the ripple is NaN.
        """
        found = np.full((*figures.shape[:-1], 2), np.nan, figures.dtype)
        distances = np.abs(figures - [limit.ideal for limit in self.limits])
        pointwise = np.array([limit.pointwise for limit in self.limits])
        stop = np.array([limit.ideal == limit.quantity.endswith("mz") for limit in self.limits])
        for band, own in enumerate([~stop, stop]):
            if own.any():
                own = own & pointwise if (own & pointwise).any() else own
                found[..., band] = distances[..., own].max(-1)
        return found

    def _quantity(self, limit: Limit, grid: Grid, m: Array) -> Array:
        def size(x: Array, y: Array) -> Array:
            return jnp.sqrt(x * x + y * y + 1e-20)  # the root has no slope at 0

        if limit.quantity == "signal":
            m = bloch.rephase(m, self.duration_s, grid.offsets_hz)
            m = (m * grid.offset_shares[:, None]).sum(-2, keepdims=True)
        mx, my, mz = jnp.unstack(m, axis=-1)
        values = mz if limit.quantity.endswith("mz") else size(mx, my)
        if limit.pointwise:
            return jax.lax.collapse(values, values.ndim - 2)
        shares = 1 if limit.quantity == "signal" else grid.offset_shares
        return (values * (grid.scale_shares[:, None] * shares)).sum((-2, -1))[..., None]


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
