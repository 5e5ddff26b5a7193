"""The figures of a comparison, drawn from its tables. A method has one colour in all of them."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from jaxrl.experiments.runs import plots

NAMES = ("comparison", "improvement", "curves", "curves_by_task", "profiles")
MAX_PAIRS = 15  # past that, only the best method's pairs are drawn


def every(tables: dict[str, pd.DataFrame], shown: str, how: str) -> Iterator[tuple[str, Figure]]:
    """Yields each figure by name. The curves are of `shown`, and `how` is the normalization."""
    tables = _marked(tables)
    summary, pairs, curves = (tables[x] for x in ("comparison", "improvement", "curves"))
    methods, tasks = summary["method"], list(tables["bounds"]["task"])
    palette = colormaps["tab10"](range(10)) if len(methods) <= 10 else _many(len(methods))
    colours = dict(zip(methods, palette, strict=False))
    seeds = " or ".join(map(str, sorted(set(summary["seeds"]))))
    seeds = "1 seed, so no intervals" if seeds == "1" else f"{seeds} seeds, 95% intervals"
    scope = f"{len(tasks)} task{'s' * (len(tasks) > 1)}, {seeds}"
    unit = "eval_return" if how.startswith("none") else "normalized score"

    def noted(figure: Figure) -> Figure:
        figure.supxlabel(textwrap.fill(f"Normalization: {how}", 110), size=7, color="dimgray")
        return figure

    figure, ax = _bars(summary, "iqm", list(methods), list(map(colours.get, methods)))
    ax.set(xlabel=f"interquartile mean of the {unit}", title=scope)
    yield "comparison", noted(figure)

    if len(pairs) > MAX_PAIRS:
        best = methods[summary["iqm"].idxmax()]
        pairs = pairs[(pairs["method"] == best) | (pairs["over"] == best)]
    if len(pairs):
        labels = [f"{a} > {b}" for a, b in zip(pairs["method"], pairs["over"], strict=True)]
        figure, ax = _bars(pairs, "probability", labels, list(map(colours.get, pairs["method"])))
        ax.axvline(0.5, color="black", ls=":")
        ax.set(xlabel="probability of improvement", xlim=(-0.01, 1.01), title=scope)
        yield "improvement", figure

    figure, (ax,) = plots.panels(1, size=(7, 4.4))
    _curves(ax, curves[~curves["task"].isin(tasks)], colours)
    ax.set(
        ylabel=f"interquartile mean of the\n{'normalized ' * (unit != 'eval_return')}{shown}",
        title=scope,
    )
    yield "curves", noted(_with_legend(figure, ax))

    columns = min(len(tasks), max(3, math.ceil(math.sqrt(len(tasks)))))
    figure, axes = plots.panels(
        math.ceil(len(tasks) / columns), columns, (max(3.8, 7 / columns), 3.3)
    )
    for ax, task in zip(axes, tasks, strict=False):
        _curves(ax, curves[curves["task"] == task], colours)
        ax.set_title(textwrap.fill(task, 36), parse_math=False)
    for ax in axes[::columns]:
        ax.set_ylabel(f"interquartile mean of the\n{shown}")
    for ax in axes[len(tasks) :]:
        ax.remove()
    yield "curves_by_task", _with_legend(figure, axes[0])

    figure, (ax,) = plots.panels(1, size=(7, 4.4))
    for method, x in tables["profiles"].groupby("method", sort=False):
        plots.band(ax, x["threshold"], x["above"], x["low"], x["high"], method, colours[method])
    ax.set(xlabel=f"{unit}, τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02), title=scope)
    yield "profiles", noted(_with_legend(figure, ax))


def _marked(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Returns the tables with the number of a method's runs that diverged beside its name."""
    labels = {
        x.method: f"{x.method} ({x.diverged} of {x.seeds * x.tasks} diverged)"
        for x in tables["comparison"].itertuples()
        if x.diverged
    }
    return {name: x.replace({"method": labels, "over": labels}) for name, x in tables.items()}


def _many(count: int) -> np.ndarray:
    return colormaps["turbo"](np.linspace(0.02, 0.98, count))


def _bars(
    table: pd.DataFrame, middle: str, labels: list[str], colours: list
) -> tuple[Figure, Axes]:
    figure, (ax,) = plots.panels(1, size=(7, 1.5 + 0.45 * len(table)))
    ax.use_sticky_edges, places = False, np.arange(len(table))
    ax.barh(places, table["high"] - table["low"], 0.6, table["low"], color=colours, alpha=0.7)
    ax.plot(table[middle], places, "|", color="black", ms=20, mew=2)
    ax.set_yticks(places, [textwrap.fill(x, 40) for x in labels], parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    return figure, ax


def _curves(ax: Axes, table: pd.DataFrame, colours: dict[str, ColorType]) -> None:
    by_steps = table["env_steps"].notna().all()
    for method, x in table.groupby("method", sort=False):
        along = x["env_steps" if by_steps else "share"]
        plots.band(ax, along, x["iqm"], x["low"], x["high"], method, colours[method])
    if by_steps:
        plots.steps_axis(ax)
    else:
        ax.set_xlabel("share of each task's steps")


def _with_legend(figure: Figure, ax: Axes) -> Figure:
    lines, labels = ax.get_legend_handles_labels()
    fitting = max(1, int(figure.get_figwidth() * 11 // (max(map(len, labels)) + 7)))
    box = figure.legend(lines, labels, loc="outside upper center", ncols=fitting, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / fitting))
    for text in box.get_texts():
        text.set_parse_math(False)
    return figure
