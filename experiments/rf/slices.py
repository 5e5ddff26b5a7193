"""What a sequence's author needs to know of a pulse: its slice, and any sidebands."""

import dataclasses
import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from jaxrl.envs import bloch
from jaxrl.envs.bloch.simulator import response
from jaxrl.envs.pulse import Problem, phases
from jaxrl.experiments.rf.waveform import Waveform
from jaxrl.utils import in_float64

POINTS = 2048  # in every simulation, so that it compiles once
DENSITY = 4  # offsets in 1 / duration, where a lobe is looked for
LARGE_DEG = 135  # past this flip, Mxy says little
SIDEBAND = 0.1  # of the slice's |β|


@dataclasses.dataclass(frozen=True)
class Slice:
    """A pulse's strong lobe that is nearest to 0 Hz. Figures that it lacks are NaN."""

    flip_deg: float  # at the centre
    centre_hz: float
    width_hz: float  # at half height
    isodelay_s: float  # from the instant at which the pulse seems to act, to its end, as a `span_s`
    transverse: bool  # the height is that of |Mxy|, and not of 1 − Mz
    echo: bool  # the phase is that of β², and not of Mxy


def profile(
    pulse: Waveform, offsets_hz: np.ndarray, scale: float = 1.0, off_resonance_hz: float = 0.0
) -> np.ndarray:
    """Returns Mx, My, Mz and β²'s two parts, `[offsets, 5]`, by the plain simulator in float64."""
    padded = np.pad(offsets_hz, (0, -len(offsets_hz) % POINTS)).reshape(-1, POINTS)
    with in_float64():
        b1_uT = scale * np.asarray(pulse.b1_uT, complex)
        simulate = partial(response, gradient=pulse.felt(off_resonance_hz), echo=True)
        parts = [simulate(b1_uT, pulse.duration_s, jnp.asarray(x)) for x in padded]
    return np.concatenate(parts)[: len(offsets_hz)]


def describe(pulse: Waveform) -> Slice:
    offsets = _search_grid(pulse, POINTS)
    if (tips := _tips(profile(pulse, offsets))).max() < 1e-7:
        return Slice(0.0, math.nan, math.nan, math.nan, True, False)
    lobes, _ = ndimage.label(tips > tips.max() / 2)
    lobe = np.flatnonzero(lobes == lobes[np.where(lobes, np.abs(offsets), np.inf).argmin()])
    echo = 2 * math.degrees(math.asin(tips[lobe].max())) > LARGE_DEG or pulse.use == "refocusing"
    transverse = not echo and pulse.use not in ("saturation", "inversion")

    low, high = offsets[lobe[[0, -1]]]
    margin = (high - low) / 2 + 1 / pulse.span_s
    m = profile(pulse, offsets := np.linspace(low - margin, high + margin, POINTS))
    height = np.hypot(m[:, 0], m[:, 1]) if transverse else 1 - m[:, 2]
    top = np.where(
        (offsets > low - offsets[1] + offsets[0]) & (offsets <= high), height, 0
    ).argmax()
    above = height - height[top] / 2
    runs, _ = ndimage.label(above >= 0)
    inside = np.flatnonzero(runs == runs[top])

    def edge(inner: int, outer: int) -> float:
        pair = [outer, inner]
        return np.interp(0, above[pair], offsets[pair]) if 0 <= outer < POINTS else math.nan

    low, high = edge(inside[0], inside[0] - 1), edge(inside[-1], inside[-1] + 1)
    centre = np.mean(offsets[inside[[0, -1]]]) if math.isnan(high - low) else (low + high) / 2
    flip = 2 * math.degrees(math.asin(np.interp(centre, offsets, _tips(m))))
    values = phased(m, offsets, pulse.span_s, pulse.span_s / 2, echo)[inside]
    with in_float64():
        delay = float(phases.line(jnp.asarray(values), offsets[inside], np.abs(values))[0])
    isodelay = pulse.span_s / 2 + delay / (1 + echo)
    return Slice(flip, round(centre, 3) + 0.0, high - low, isodelay, transverse, echo)


def phased(
    m: np.ndarray, offsets_hz: np.ndarray, span_s: float, isodelay_s: float, echo: bool
) -> np.ndarray:
    """Returns a `profile`'s β² or Mx + iMy, less the precession that the isodelay implies."""
    parts, delay = (m[:, 3:], 2 * isodelay_s - span_s) if echo else (m[:, :2], isodelay_s)
    return parts @ [1, 1j] * np.exp(2j * math.pi * offsets_hz * delay)


def summary(pulse: Waveform, found: Slice) -> dict[str, Any]:
    return {
        "energy": float(bloch.energy(pulse.b1_uT, pulse.duration_s)),
        "peak_uT": float(np.abs(pulse.b1_uT).max()),
        "duration_ms": float(f"{1000 * pulse.duration_s:.12g}"),
        "use": pulse.use,
        "flip_deg": found.flip_deg,
        "centre_hz": float(found.centre_hz),
        "width_hz": float(found.width_hz),
        "width_of": "|Mxy|" if found.transverse else "1 − Mz",
        "time_bandwidth": float(found.width_hz * pulse.span_s),
        "isodelay_ms": 1000 * pulse.last_s(found.isodelay_s),
        **(dataclasses.asdict(pulse.gradient.hardware) if pulse.gradient else {}),
    }


def use_of(problem: Problem) -> str:
    """Returns what the limits say that the pulse is for."""
    asked = [limit for limit in problem.limits if not limit.resting]
    quantities = {limit.quantity for limit in asked}
    if quantities & {"refocusing", "echo_phase_deg"}:
        return "refocusing"
    if quantities - {"mz", "mean_mz"}:
        return "excitation"
    return "inversion" if any(x.sign > 0 and x.bound < -0.5 for x in asked) else "saturation"


def sideband(pulse: Waveform, problem: Problem) -> tuple[float, float] | None:
    """Returns the offset and the flip of the largest lobe that no limit speaks of, if it is large.

    The flanks of a passband are no sideband, nor is a ripple as small as those of the stopbands.
    """
    offsets = _search_grid(pulse, DENSITY * len(pulse.b1_uT))
    edges = [side * x for limit in problem.limits for x in limit.band_hz[:2] for side in (1, -1)]
    tips = _tips(profile(pulse, offsets := np.union1d(offsets, edges)))
    wanted, resting = np.zeros((2, len(offsets)), bool)
    for limit in problem.limits:
        (resting if limit.resting else wanted)[limit.covers(offsets)] = True
    least = max(SIDEBAND * tips[wanted].max(initial=0), 1.2 * tips[resting].max(initial=0), 1e-6)
    lobes, _ = ndimage.label(tips > least)
    stray = np.where(np.isin(lobes, [0, *lobes[wanted]]), 0, tips)
    worst = stray.argmax()
    return (offsets[worst], 2 * math.degrees(math.asin(stray[worst]))) if stray.any() else None


def _search_grid(pulse: Waveform, most: int) -> np.ndarray:
    """Returns offsets up to the Nyquist frequency, or at most that many."""
    half = min(DENSITY * max(len(pulse.b1_uT), 8), most) // 2
    return np.arange(-half, half) / (DENSITY * pulse.span_s)


def _tips(m: np.ndarray) -> np.ndarray:
    """Returns |β|, the sine of half the flip."""
    return np.minimum(np.sqrt(np.hypot(m[:, 3], m[:, 4])), 1)
