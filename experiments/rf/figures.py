"""Pictures of pulses and their profiles. A limit is a red line, dashed if it bounds a mean."""

import math
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl.envs.pulse.limit import Grid, Limit
from jaxrl.envs.pulse.problem import Problem
from jaxrl.experiments.rf import slices
from jaxrl.experiments.rf.slices import POINTS, Slice
from jaxrl.experiments.rf.verdict import Verdict
from jaxrl.experiments.rf.waveform import Waveform
from jaxrl.experiments.runs import plots
from jaxrl.utils import in_float64

REFERENCE: dict[str, Any] = {"color": "gray", "lw": 1, "zorder": 1, "label": "reference"}
_LABELS = {
    "mxy": "|Mxy|",
    "mz": "Mz",
    "signal": "rephased Mxy, along its mean",
    "refocusing": "echo, |β|²",
    "phase_deg": "Mxy's phase from its line (°)",
    "echo_phase_deg": "echo's phase from its line (°)",
}


def pulse(
    problem: Problem, own: Waveform, reference: Verdict | None, title: str, rows: int = 2
) -> Figure:
    """Returns the amplitude and the phase, and below them |Mxy| or the echo, and Mz."""
    figure, axes = plots.panels(rows, 2, (6, 3))
    figure.suptitle(title)
    _waveform(axes, own, label="pulse")
    if reference is not None:
        _waveform(axes, reference.pulse, **REFERENCE)
    axes[0].axhline(problem.peak_uT, color="red", lw=1)

    edges = [min(abs(limit.band_hz.min), abs(limit.band_hz.max)) for limit in problem.limits]
    reach = 2 * max(*edges, 2 / own.duration_s)
    offsets = np.linspace(-reach, reach, POINTS)
    scales = _few(max((x.b1_scales for x in problem.limits), key=lambda s: s.max - s.min).values())
    first = "refocusing" if slices.use_of(problem) == "refocusing" else "mxy"
    for number, scale in enumerate(scales):
        for drawn, style in _both(own, reference, scale, number):
            mx, my, mz, *_ = slices.profile(drawn, offsets, scale).T
            axes[2].plot(offsets, np.hypot(mx, my) if first == "mxy" else (1 - mz) / 2, **style)
            axes[3].plot(offsets, mz, **style)
    for ax, quantity in zip(axes[2:], (first, "mz"), strict=False):
        for limit in problem.limits:
            if limit.quantity.removeprefix("mean_") == quantity:
                _bound(ax, limit)
        ax.set(xlabel="offset (Hz)", ylabel=_LABELS[quantity], xlim=(-reach, reach))
    for ax in axes[1:4:2]:
        plots.legend(ax)
    return figure


def design(verdict: Verdict, reference: Verdict | None, title: str) -> Figure:
    """Returns `pulse`, and below it the slice and its phase, and any gradient."""
    figure = pulse(verdict.problem, verdict.pulse, reference, title, 3 + bool(verdict.gradient))
    _gradient(figure.axes[6:], verdict.pulse)
    _slice(figure.axes[4:], verdict.pulse, verdict.slice, label="pulse")
    if reference is not None:
        _slice(figure.axes[4:], reference.pulse, reference.slice, **REFERENCE)
    return figure


def limits(verdict: Verdict, reference: Verdict | None) -> Figure:
    """Returns a close view of each limit's band. One that is broken is shaded."""
    pairs = zip(verdict.problem.limits, verdict.figures, strict=True)
    tables = groupby(pairs, lambda x: x[0].name.removesuffix(".at_least").removesuffix(".at_most"))
    groups = [(name, list(group)) for name, group in tables]
    columns = 1 + (len(groups) > 4)
    figure, axes = plots.panels(math.ceil(len(groups) / columns), columns, (12 / columns, 2.8))
    for ax in axes[len(groups) :]:
        ax.set_visible(False)
    for ax, (name, bounds) in zip(axes, groups, strict=False):
        limit = bounds[0][0]
        for number, scale in enumerate(_few(limit.b1_scales.values())):
            for drawn, style in _both(verdict.pulse, reference, scale, number):
                ax.plot(*_curve(limit, drawn, scale), **style)
        for shift_hz, style in _off_resonance(verdict.pulse):
            ax.plot(*_curve(limit, verdict.pulse, scale, shift_hz), **style)
        texts = []
        for limit, value in bounds:
            _bound(ax, limit)
            texts.append(
                f"{value:.5g}, {'at most' if limit.sign > 0 else 'at least'} {limit.bound:g}"
            )
            if not limit.pointwise:
                ax.axhline(value, color="black", ls=":", lw=1, label="the mean")
        title = f"{name}: {'worst ' * limit.pointwise}{'; '.join(texts)}"
        if broken := any(limit.excess(value) > 0 for limit, value in bounds):
            ax.set_facecolor("mistyrose")
        color = "red" if broken else "black"
        ax.set_title("BROKEN " * broken + title, color=color, parse_math=False, fontsize=10)
        ax.set(xlabel="offset (Hz)", ylabel=_LABELS[limit.quantity.removeprefix("mean_")])
        if columns == 1 or ax is axes[1]:
            plots.legend(ax)
    return figure


def simulation(pulse: Waveform, found: Slice, profile: pd.DataFrame) -> Figure:
    """Returns the amplitude and the phase, the profile's components, and the slice."""
    rows = 3 + math.isfinite(found.width_hz) + bool(pulse.gradient)
    figure, axes = plots.panels(rows, 2, (6, 2.6))
    _gradient(axes[-2:], pulse)
    _waveform(axes, pulse)
    _slice(axes[6:], pulse, found)
    for scale in _few(profile["b1_scale"].unique()):
        own = profile[profile["b1_scale"] == scale]
        parts = own["mx"], own["my"], np.hypot(own["mx"], own["my"]), own["mz"]
        for ax, name, values in zip(axes[2:6], ("Mx", "My", "|Mxy|", "Mz"), parts, strict=True):
            ax.plot(
                own["offset_hz"], values, ".-" if len(own) < 30 else "-", label=f"B1 × {scale:g}"
            )
            ax.set(xlabel="offset (Hz)", ylabel=name)
    plots.legend(axes[3])
    return figure


def rewards(metrics: pd.DataFrame) -> Figure:
    """Returns each run's reward and energy, for its batches' means and their best pulses."""
    figure, axes = plots.panels(2, 2, (6, 3), sharey="row")
    names = [f"{which}_{name}" for name in ("reward", "energy") for which in ("mean", "best")]
    for ax, name in zip(axes, names, strict=True):
        ax.plot(metrics.pivot(index="iteration", columns="run", values=name), ".-", lw=1)
        if (beside := f"reference_{name[5:]}") in metrics:
            ax.axhline(metrics[beside].iloc[0], **REFERENCE)
            plots.legend(ax)
        which = "the batch's mean" if name.startswith("mean") else "its best pulse"
        unit = " (G²·µs)" if name.endswith("energy") else ""
        ax.set(xlabel="iteration", ylabel=name[5:] + unit, title=f"{which}, in each run")
    return figure


def _waveform(axes: np.ndarray, pulse: Waveform, **style: object) -> None:
    edges_ms = np.linspace(0, 1000 * pulse.duration_s, len(b1_uT := pulse.b1_uT) + 1)
    parts = {"amplitude (µT)": np.abs(b1_uT), "phase (rad)": np.angle(b1_uT)}
    for ax, (name, values) in zip(axes, parts.items(), strict=False):
        ax.stairs(values, edges_ms, baseline=None, **{"lw": 1.5, **style})
        ax.set(xlabel="time (ms)", ylabel=name)


def _gradient(axes: Any, pulse: Waveform) -> None:
    """Draws any gradient and its slew rate."""
    if pulse.gradient is None:
        return
    edges_ms = np.linspace(0, 1000 * pulse.duration_s, len(mT_m := pulse.gradient.mT_m) + 1)
    axes[0].stairs(mT_m, edges_ms, baseline=None, lw=1.5)
    axes[0].axhline(pulse.gradient.hardware.nominal_mT_m, **REFERENCE | {"label": "nominal"})
    axes[0].set(xlabel="time (ms)", ylabel="gradient (mT/m)", ylim=(0, None))
    axes[0].legend(loc="upper center")
    axes[1].plot(edges_ms[1:-1], np.diff(mT_m) / edges_ms[1])
    axes[1].set(xlabel="time (ms)", ylabel="slew rate (T/m/s)")


def _off_resonance(pulse: Waveform) -> list[tuple[float, dict[str, Any]]]:
    """Returns the shifts at which a pulse acts otherwise, each with its style."""
    shifts = pulse.gradient.hardware.shifts_hz if pulse.gradient else np.zeros(0)
    return [
        (x, {"lw": 0.8, "color": f"C{3 + (x > 0)}", "label": f"{x:+g} Hz off"}) for x in shifts if x
    ]


def _both(own: Waveform, reference: Verdict | None, scale: float, number: int) -> list[Any]:
    """Returns the pulses to draw for the `number`-th scale, each with its style."""
    ours = own, {"lw": 1.2, "label": f"B1 × {scale:.3g}", "color": f"C{number}"}
    style = REFERENCE | ({"label": ""} if number else {})
    return [ours] if reference is None else [ours, (reference.pulse, style)]


def _curve(
    limit: Limit, pulse: Waveform, scale: float, shift_hz: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns offsets in a limit's band, and what it bounds there. A NaN parts the two sides."""
    side = np.linspace(*limit.band_hz[:2], POINTS // (1 + limit.both_sides))
    if limit.phase:  # another grid has another line
        side = limit.grid(pulse.duration_s, True).offsets_hz
        side = side[limit.both_sides * len(side) // 2 :]
    offsets = np.r_[-side[::-1], side] if limit.both_sides else side
    grid = Grid(np.array([scale]), offsets, np.ones(1), np.full(len(offsets), 1 / len(offsets)))
    with in_float64():
        m = slices.profile(pulse, offsets, scale, shift_hz)[None]
        (values,) = np.asarray(limit.curves(m, grid, pulse.span_s))
    values = (
        (values * np.exp(-1j * np.angle(values.mean()))).real if values.dtype == complex else values
    )
    return np.insert(offsets, len(side), np.nan), np.insert(values, len(side), np.nan)


def _slice(axes: Any, pulse: Waveform, found: Slice, **style: Any) -> None:
    """Draws the slice with its width, and its phase once the isodelay is undone."""
    if math.isnan(found.width_hz):
        return
    offsets = found.centre_hz + found.width_hz * np.linspace(-1, 1, POINTS)
    label, most = f"{style.pop('label', 'pulse')}: {found.width_hz:,.0f} Hz", 1.0
    for shift_hz, own in [(0.0, style | {"label": label}), *_off_resonance(pulse)]:
        m, inside = slices.profile(pulse, offsets, 1, shift_hz), slice(POINTS // 4, -POINTS // 4)
        places = offsets - shift_hz  # so that the slice is seen to shift
        axes[0].plot(places, np.hypot(m[:, 0], m[:, 1]) if found.transverse else 1 - m[:, 2], **own)
        values = slices.phased(m, offsets, pulse.span_s, found.isodelay_s, found.echo)[inside]
        phase = np.degrees(np.unwrap(np.angle(values)))
        axes[1].plot(places[inside], phase - phase.mean(), **own)
        most = max(most, np.abs(phase - phase.mean()).max())
    axes[0].set(xlabel="offset (Hz)", ylabel="|Mxy|" if found.transverse else "1 − Mz")
    axes[0].legend(loc="lower center", title="width at half height")
    name, (low, high) = "the echo's" if found.echo else "Mxy's", axes[1].get_ylim()
    axes[1].set(xlabel="offset (Hz)", ylabel=f"{name} phase, rephased (°)")
    axes[1].set_ylim(min(low, -most), max(high, most))


def _bound(ax: Axes, limit: Limit) -> None:
    ends = np.array(limit.band_hz[:2])
    style = ("-" if limit.pointwise else "--") + "|"
    for side in (1, -1)[: 1 + limit.both_sides]:
        ax.plot(side * ends, [limit.bound] * 2, style, color="red", lw=1.2)


def _few(scales: np.ndarray) -> np.ndarray:
    """Returns at most three of the scales, the first and the last among them."""
    return scales[np.unique(np.linspace(0, len(scales) - 1, 3).round().astype(int))]
