"""The figures that every study shares. None touches pyplot, so a notebook's own are left alone."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType

from jaxrl.experiments.runs import own_code

Curve: TypeAlias = pd.Series | pd.Index


def panels(
    rows: int, columns: int = 1, size: tuple[float, float] = (8, 3), **options: Any
) -> tuple[Figure, np.ndarray]:
    """Returns a figure and its flat list of axes, each of `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
        ax.set_axisbelow(True)
    return figure, axes


def steps_axis(ax: Axes) -> None:
    ax.set_xlabel("environment steps")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def legend(ax: Axes, **options: Any) -> None:
    """Puts the legend beside the axes, where it hides nothing. Its labels are never mathematics."""
    box = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options)
    for text in box.get_texts():
        text.set_parse_math(False)


def training(metrics: pd.DataFrame) -> Figure:
    """Returns the training return, and beside it each other metric, against the steps."""
    plain = ("update", "env_steps", "episodes", "return", "run_seconds")
    names = ["return", *(name for name in metrics if name not in plain)]
    figure, axes = panels(math.ceil(len(names) / 3), 3, (4.2, 2.6))
    figure.set_layout_engine(None)  # fitting this many panels would add half a second to a run
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(0.06, 0.55 * inch, 0.98, 1 - 0.35 * inch, wspace=0.27, hspace=0.55)
    for ax, name in zip(axes, names, strict=False):
        known = metrics[["env_steps", name]].dropna()
        ax.plot(known["env_steps"], known[name], marker="." if len(known) < 30 else None)
        ax.set_title("mean training return" if name == "return" else name, parse_math=False)
        steps_axis(ax)
    for ax in axes[len(names) :]:
        ax.remove()
    return figure


def evaluations(table: pd.DataFrame) -> Figure:
    """Returns the scores of --eval-every, with the best marked."""
    figure, (ax,) = panels(1, size=(8, 4))
    steps, found = table["env_steps"], table["eval_return"].fillna(-np.inf)
    ax.plot(steps, found, marker=".", label="a score")
    best = found[::-1].idxmax()
    ax.plot(steps[best], found[best], "*", color="black", ms=12, label="the best, which is kept")
    ax.set(ylabel="eval_return", title="Fresh episodes during training")
    steps_axis(ax)
    legend(ax)
    return figure


def band(
    ax: Axes, x: Curve, middle: Curve, low: Curve, high: Curve, label: str, colour: ColorType
) -> None:
    """Draws a curve in its interval."""
    ax.plot(x, middle, marker="." if len(x) < 30 else None, label=f" {label}", color=colour)
    ax.fill_between(x, low, high, color=colour, alpha=0.2, lw=0)


def scores(ax: Axes, labels: list[str], table: pd.DataFrame, runs: Sequence[np.ndarray]) -> None:
    """Draws each label's `iqm`, between its `low` and `high`, over the scores of its runs."""
    ax.use_sticky_edges = False
    places = np.arange(len(labels))
    if (widths := table["high"] - table["low"]).notna().any():
        ax.barh(places, widths, 0.6, table["low"], alpha=0.3, label="95% interval")
    each = np.repeat(places, [len(x) for x in runs])
    ax.plot(np.concatenate(runs), each, ".", color="gray", alpha=0.6, label="a run")
    ax.plot(table["iqm"], places, "|", color="black", ms=18, mew=2, label="interquartile mean")
    ax.set_yticks(places, labels, parse_math=False)
    ax.set(xlabel="eval_return", ylim=(len(labels) - 0.5, -0.5))
    legend(ax, labelspacing=1)


def text(value: object) -> str:
    """Returns a setting's value for a label."""
    return f"{value:.4g}" if isinstance(value, float) else own_code.short(value)


def returns(values: np.ndarray) -> Figure:
    """Returns a histogram of episodes' returns."""
    figure, (ax,) = panels(1, size=(7, 4))
    ax.hist(values[np.isfinite(values)].astype(float), bins=21)
    ax.axvline(values.mean(), color="black", label=f"mean {values.mean():.4g}")
    ax.set(xlabel="return", ylabel="episodes", title=f"{len(values)} fresh episodes")
    legend(ax)
    return figure
