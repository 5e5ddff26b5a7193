"""Pictures of pulses and their profiles. A limit is a red line, dashed if it bounds a mean."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl.envs import bloch
from jaxrl.envs.pulse.problem import Limit, Problem
from jaxrl.experiments.rf.verdict import Verdict
from jaxrl.experiments.runs import plots

__all__: list[str] = []

POINTS = 2000  # in every profile, so that the simulator compiles once
REFERENCE: dict[str, Any] = {"color": "gray", "lw": 1, "zorder": 1, "label": "reference"}


def pulse(problem: Problem, b1_uT: np.ndarray, reference: np.ndarray | None, title: str) -> Figure:
    """Returns the amplitude and the phase, and below them |Mxy| and Mz around the passband."""
    figure, axes = plots.panels(2, 2, (6, 3))
    figure.suptitle(title)
    _waveform(axes, b1_uT, problem.duration_s, label="pulse")
    if reference is not None:
        _waveform(axes, reference, problem.duration_s, **REFERENCE)
    axes[0].axhline(problem.peak_uT, color="red", lw=1)

    edges = [min(abs(limit.band_hz.min), abs(limit.band_hz.max)) for limit in problem.limits]
    reach = 2 * max(*edges, 2 / problem.duration_s)
    offsets = np.linspace(-reach, reach, POINTS)
    scales = max((limit.b1_scales for limit in problem.limits), key=lambda s: s.max - s.min)
    for ax, quantity in zip(axes[2:], ("mxy", "mz"), strict=True):
        _profile(ax, problem, b1_uT, reference, offsets, _few(scales.values()), quantity)
        for limit in problem.limits:
            if _shown(limit) == quantity:
                _bound(ax, limit)
        ax.set_xlim(-reach, reach)
    for ax in axes[1::2]:
        plots.legend(ax)
    return figure


def limits(verdict: Verdict, reference: np.ndarray | None) -> Figure:
    """Returns a close view of each limit's band."""
    problem = verdict.problem
    figure, axes = plots.panels(len(problem.limits), size=(11, 3))
    for ax, limit, value in zip(axes, problem.limits, verdict.figures, strict=True):
        low, high, _ = limit.band_hz
        offsets = np.linspace(low, high, POINTS)
        if limit.both_sides:
            side = np.linspace(low, high, POINTS // 2 - 1)
            offsets = np.r_[-side[::-1], np.nan, np.nan, side]  # the gap breaks the line
        scales = _few(limit.b1_scales.values())
        _profile(ax, problem, verdict.b1_uT, reference, offsets, scales, _shown(limit))
        _bound(ax, limit)
        worst = "worst " if limit.pointwise else ""
        bound = f"{'at most' if limit.sign > 0 else 'at least'} {limit.bound:g}"
        ax.set_title(
            f"{limit.name}: {worst}{limit.quantity} {value:.6g}, {bound}", parse_math=False
        )
        plots.legend(ax)
    return figure


def simulation(b1_uT: np.ndarray, duration_s: float, profile: pd.DataFrame) -> Figure:
    """Returns the amplitude and the phase, and the profile's components."""
    figure, axes = plots.panels(3, 2, (6, 2.6))
    _waveform(axes, b1_uT, duration_s)
    for scale in _few(profile["b1_scale"].unique()):
        rows = profile[profile["b1_scale"] == scale]
        parts = rows["mx"], rows["my"], np.hypot(rows["mx"], rows["my"]), rows["mz"]
        for ax, name, values in zip(axes[2:], ("Mx", "My", "|Mxy|", "Mz"), parts, strict=True):
            ax.plot(
                rows["offset_hz"], values, ".-" if len(rows) < 30 else "-", label=f"B1 × {scale:g}"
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


def _waveform(axes: np.ndarray, b1_uT: np.ndarray, duration_s: float, **style: object) -> None:
    edges_ms = np.linspace(0, 1000 * duration_s, len(b1_uT) + 1)
    parts = {"amplitude (µT)": np.abs(b1_uT), "phase (rad)": np.angle(b1_uT)}
    for ax, (name, values) in zip(axes, parts.items(), strict=False):
        ax.stairs(values, edges_ms, baseline=None, **{"lw": 1.5, **style})
        ax.set(xlabel="time (ms)", ylabel=name)


def _profile(
    ax: Axes,
    problem: Problem,
    b1_uT: np.ndarray,
    reference: np.ndarray | None,
    offsets: np.ndarray,
    scales: np.ndarray,
    quantity: str,
) -> None:
    def curve(pulse: np.ndarray, scale: float) -> np.ndarray:
        m = bloch.magnetization(pulse, problem.duration_s, jnp.asarray(offsets), scale)
        mx, my, mz = jax.device_get(m).T
        return mz if quantity == "mz" else np.hypot(mx, my)

    for number, scale in enumerate(scales):
        ax.plot(offsets, curve(b1_uT, scale), lw=1.2, label=f"B1 × {scale:.3g}")
        if reference is not None:
            (line,) = ax.plot(offsets, curve(reference, scale), **REFERENCE)
            line.set_label("" if number else "reference")
    ax.set(xlabel="offset (Hz)", ylabel="Mz" if quantity == "mz" else "|Mxy|")


def _bound(ax: Axes, limit: Limit) -> None:
    ends = np.array(limit.band_hz[:2])
    style = ("-" if limit.pointwise else "--") + "|"
    for side in (1, -1)[: 1 + limit.both_sides]:
        ax.plot(side * ends, [limit.bound] * 2, style, color="red", lw=1.2)


def _shown(limit: Limit) -> str:
    return "mz" if limit.quantity.endswith("mz") else "mxy"


def _few(scales: np.ndarray) -> np.ndarray:
    """Returns at most three of the scales, the first and the last among them."""
    return scales[np.unique(np.linspace(0, len(scales) - 1, 3).round().astype(int))]
