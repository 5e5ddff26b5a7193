"""The maze study's pictures."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl.envs.maze.layout import WALL, Layout
from jaxrl.experiments.runs import plots, statistics

_MEASURES = {
    "round": "rounds",
    "steps": "steps",
    "goal_rate": "goal rate",
    "entropy_n": "entropy_n",
}


def results(trials: pd.DataFrame) -> Figure:
    """Returns the four measures against alpha, with a line for each size."""
    figure, axes = plots.panels(2, 2, (5.5, 3.2))
    figure.suptitle(f"Means and 95% intervals of {len(trials):,} trials")
    for size, own in trials.groupby("size"):
        groups = {alpha: x[list(_MEASURES)].to_numpy(float) for alpha, x in own.groupby("alpha")}
        means = np.array([x.mean(0) for x in groups.values()])
        ends = np.array([statistics.interval(x, lambda x: x.mean(0)) for x in groups.values()])
        for i, (ax, name) in enumerate(zip(axes, _MEASURES.values(), strict=True)):
            errors = np.abs(ends[..., i].T - means[:, i])
            ax.errorbar(
                list(groups), means[:, i], errors, fmt="o-", capsize=3, label=f"size {size}"
            )
            ax.set(xlabel="alpha", ylabel=name)
    for ax in axes:
        ax.set_ylim(0, max(ax.get_ylim()[1], 1))
    plots.legend(axes[1])
    return figure


def visits(numbered: list[tuple[int, Layout]], counts: pd.DataFrame) -> Figure:
    """Returns the visits to the first maze of each size, at the lowest and the highest alpha.

    `counts` has a column for each corner, by the maze's place in `numbered` and by alpha.
    """
    firsts = {layout.size: place for place, (_, layout) in reversed(list(enumerate(numbered)))}
    places, alphas = [firsts[size] for size in sorted(firsts)][:5], counts.index.levels[1]
    ends = sorted({alphas.min(), alphas.max()})
    figure, axes = plots.panels(len(ends), len(places), (4.4, 3.8))
    for ax, (alpha, place) in zip(axes, [(a, p) for a in ends for p in places], strict=True):
        number, layout = numbered[place]
        own = counts.loc[place, alpha].to_numpy()[: layout.corners]
        shares = np.full(layout.grid.shape, np.nan)
        shares[tuple(layout.places.T)] = 100 * own / max(own.sum(), 1)
        _maze(ax, layout, f"size {layout.size}, maze {number}, alpha {alpha:g}")
        figure.colorbar(ax.imshow(shares, cmap="YlOrRd", vmin=0), label="% of visits", shrink=0.8)
    return figure


def path(layout: Layout, steps: pd.DataFrame) -> Figure:
    """Returns a walk. It drifts across the corridors, so that ways walked twice show twice."""
    figure, (ax,) = plots.panels(1, size=(7, 6))
    _maze(ax, layout, f"{len(steps) - 1} steps, return {steps['reward'].sum():g}")
    drift = np.linspace(-0.3, 0.3, len(steps))
    x, y, hit = steps["col"] + drift, steps["row"] + drift, steps["reward"] < 0
    ax.plot(x, y, color="gray", lw=1)
    figure.colorbar(ax.scatter(x, y, 25, steps["step"], zorder=2), label="step", shrink=0.8)
    if hit.any():
        ax.plot(x[hit], y[hit], "x", color="red", ms=9, label="hit a wall")
        figure.legend(loc="outside lower center", frameon=False)
    return figure


def gallery(layouts: dict[str, Layout]) -> Figure:
    """Returns the first twelve mazes."""
    shown = list(layouts.items())[:12]
    figure, axes = plots.panels(math.ceil(len(shown) / 4), min(len(shown), 4), (3, 3))
    for ax, (name, layout) in zip(axes, shown, strict=False):
        _maze(ax, layout, f"{name}: {layout.corners} corners")
    for ax in axes[len(shown) :]:
        ax.remove()
    return figure


def _maze(ax: Axes, layout: Layout, title: str) -> None:
    ax.imshow(layout.grid == WALL, cmap="gray_r", vmax=1.4)
    for letter, corner in (("S", layout.start), ("G", layout.goal)):
        row, column = layout.places[corner]
        box = {"boxstyle": "circle,pad=0.15", "color": "white", "alpha": 0.8}
        ax.text(column, row, letter, ha="center", va="center", weight="bold", bbox=box)
    ax.set_title(title)
    ax.set_axis_off()
