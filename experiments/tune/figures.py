"""The picture of a search."""

import math
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from jaxrl.experiments.runs import plots
from jaxrl.experiments.tune.config import Range


def trials(table: pd.DataFrame, ranges: Mapping[str, Range]) -> Figure:
    """Returns the best score so far, and each trial's against each setting."""
    columns = min(3, 1 + len(ranges))
    figure, axes = plots.panels(math.ceil((1 + len(ranges)) / columns), columns, (4.4, 3.4))
    done = table.dropna(subset="eval_return").sort_values("ended_at_steps", kind="stable")
    axes[0].plot(done["ended_at_steps"], done["eval_return"], "o", label="finished")
    axes[0].step(
        done["ended_at_steps"], done["eval_return"].cummax(), "k", where="post", label="best so far"
    )
    axes[0].set_xlim(left=0)
    plots.steps_axis(axes[0])
    axes[0].set_xlabel("environment steps of all trials")
    for ax, (name, span) in zip(axes[1:], ranges.items(), strict=False):
        ax.plot(done[name], done["eval_return"], "o")
        for state, marker, colour in (("pruned", "|", "gray"), ("diverged", "x", "C3")):
            if len(stopped := table.loc[table["state"] == state, name]):
                label = state if ax is axes[1] else None
                edge = {"transform": ax.get_xaxis_transform(), "color": colour, "label": label}
                ax.plot(stopped, [0.03] * len(stopped), marker, **edge)
        ax.set(xscale="log" if span.log else "linear", xlim=span[:2])
        ax.set_xlabel(name, parse_math=False)
    for ax in axes[: 1 + len(ranges)]:
        ax.set_ylabel("eval_return")
        ax.margins(y=0.15)
    for ax in axes[1 + len(ranges) :]:
        ax.remove()
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
