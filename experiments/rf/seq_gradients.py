"""The gradients of a `.seq` file: those that are written with a pulse, and the one that it feels.

`pp` is the module pypulseq, in which a gradient's unit is Hz/m.
"""

import copy
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.bloch import GAMMA
from jaxrl.errors import InputError
from jaxrl.experiments.rf.slices import Slice
from jaxrl.experiments.rf.waveform import Waveform

HZ_PER_UT = GAMMA / (2 * math.pi)
HZ_PER_MT = 1000 * HZ_PER_UT


class Selection(NamedTuple):
    events: list[Any]  # the slice's gradient, and any lobe that must follow it
    start_s: float  # of the RF
    strength: float  # under which the offsets are meant


def selection(
    pp: Any, system: Any, pulse: Waveform, found: Slice, slice_mm: float | None, length_s: float
) -> Selection:
    """Returns the gradients for a slice that thick; or with no thickness, the pulse's own."""
    if slice_mm is not None and math.isnan(found.width_hz):
        raise InputError("--slice-mm: this pulse selects no slice")
    raster_s = common_step(system.grad_raster_time, system.rf_raster_time)
    if slice_mm is not None:
        strength = found.width_hz / (slice_mm / 1000)
    else:
        assert pulse.gradient
        strength = HZ_PER_MT * pulse.gradient.hardware.nominal_mT_m
    levels = strength * (pulse.gradient.scale if pulse.gradient else np.ones(1))
    slew = np.abs(np.diff(levels)).max(initial=0) * len(levels) / pulse.duration_s
    for flag, needed, most, unit, size in (
        ("--max-gradient", levels.max(), system.max_grad, "mT/m", HZ_PER_MT),
        ("--max-slew", slew, system.max_slew, "T/m/s", 1000 * HZ_PER_MT),
    ):
        if needed > most:
            least_mm = 1000 * found.width_hz / strength * needed / most  # to be rounded up
            raise InputError(
                f"the slice needs {needed / size:.5g} {unit}, past {flag}; "
                f"the least --slice-mm is {1.005 * least_mm:.3g}"
            )

    ramps_s = [max(up(x / system.max_slew, raster_s), raster_s) for x in levels[[0, -1]]]
    flat_s, wait_s = up(length_s, raster_s), max(up(system.rf_dead_time, raster_s) - ramps_s[0], 0)
    coarse = copy.copy(system)
    coarse.grad_raster_time = raster_s  # by which pypulseq times a trapezoid
    if pulse.gradient:
        middles_s = (np.arange(len(levels)) + 0.5) * pulse.duration_s / len(levels)
        corners_s = np.r_[-ramps_s[0], 0, middles_s, flat_s, flat_s + ramps_s[1]]
        steps = round((flat_s + sum(ramps_s)) / system.grad_raster_time)
        times_s = (np.arange(steps) + 0.5) * system.grad_raster_time - ramps_s[0]
        shape = np.interp(times_s, corners_s, np.pad(np.pad(levels, 1, "edge"), 1))
        select = pp.make_arbitrary_grad("z", shape, first=0, last=0, delay=wait_s, system=system)
    else:
        timing = {"rise_time": ramps_s[0], "flat_time": flat_s, "delay": wait_s}
        select = pp.make_trapezoid("z", amplitude=strength, system=coarse, **timing)

    isodelay_s = np.nan_to_num(found.isodelay_s, nan=pulse.span_s / 2)
    before = levels[0] * ramps_s[0] / 2 + strength * (pulse.span_s - isodelay_s)
    after = select.area - before
    area = before - after if found.echo else -after  # an echo needs the same area on either side
    events = [select]
    turns = abs(area) * found.width_hz / strength  # across the slice
    if pulse.use not in ("inversion", "saturation") and turns >= 1e-4:
        events.append(pp.make_trapezoid("z", area=area, system=coarse))
    return Selection(events, wait_s + ramps_s[0], strength)


def felt(path: Path, block: Any, times_s: np.ndarray) -> np.ndarray | None:
    """Returns the gradient along the slice, in mT/m, at those times; or None if it is constant."""
    axes = np.array([_at(x, times_s) for x in (block.gx, block.gy, block.gz)]) / HZ_PER_MT
    sizes = np.linalg.norm(axes, axis=0)
    if np.ptp(axes, axis=1).max() <= 1e-4 * sizes.max():
        return None
    along = axes[:, sizes.argmax()] / sizes.max() @ axes
    if (sizes - np.abs(along)).max() > 1e-4 * sizes.max():
        raise InputError(f"{path}: its gradient turns during the pulse, and one axis is simulated")
    return along


def common_step(*rasters_s: float) -> float:
    """Returns the shortest time on all the rasters that is whole µs, as a file's times must be."""
    step_ns = math.lcm(1000, *(round(1e9 * x) for x in rasters_s))
    if step_ns > 1e6:
        raise InputError(
            "a .seq file's times are whole µs, and the shortest that fits --raster-us and any "
            f"--gradient-raster-us is {step_ns // 1000:,}; give the scanner's own, as in 1 and 10"
        )
    return step_ns / 1e9


def up(time_s: float, raster_s: float) -> float:
    return raster_s * math.ceil(round(time_s / raster_s, 6))


def _at(event: Any, times_s: np.ndarray) -> np.ndarray:
    if event is None:
        return np.zeros(len(times_s))
    if event.type == "trap":
        corners_s = np.cumsum([0, event.rise_time, event.flat_time, event.fall_time])
        levels = event.amplitude * np.array([0, 1, 1, 0])
    else:
        corners_s = np.r_[0, event.tt, event.shape_dur]
        levels = np.r_[event.first, event.waveform, event.last]
    return np.interp(times_s - event.delay, corners_s, levels)
