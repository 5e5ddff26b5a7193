"""A finished sweep's tables and pictures."""

import textwrap
from collections.abc import Sequence

import pandas as pd

from jaxrl.experiments.runs import own_code, plots, statistics
from jaxrl.experiments.runs.archive import Entry
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.runtime.plan import Plan, Row

SHOWN = 10  # settings of a task in a picture or a summary: the best
TASKS = 20  # in a picture


def by_run(plan: Plan, rows: Sequence[Row], entries: dict[int, Entry]) -> pd.DataFrame:
    """Returns each run's seed, setting and score."""
    return pd.DataFrame(
        {
            "run": run,
            "seed": plan.seed(run),
            **rows[plan.row(run)],
            "eval_return": entry.result,
            "env_steps": plan.steps(run, entry.updates),
            "diverged": entry.diverged,
        }
        for run, entry in sorted(entries.items())
    )


def by_setting(rows: Sequence[Row], results: pd.DataFrame) -> pd.DataFrame:
    """Returns each setting's interquartile mean, with its interval."""
    scores = results["eval_return"].to_numpy().reshape(len(rows), -1).T
    low, high = statistics.interval(scores, statistics.iqm)
    diverged = results["diverged"].to_numpy().reshape(len(rows), -1).sum(1)
    return pd.DataFrame(rows).assign(
        iqm=statistics.iqm(scores), low=low, high=high, seeds=len(scores), diverged=diverged
    )


def best(settings: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(_best_by_task(settings).values())


def _best_by_task(settings: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Scores of different tasks are not ranked together."""
    tasks = settings.get("env", pd.Series("", settings.index))
    return {
        str(task): own.sort_values("iqm", ascending=False, kind="stable").head(SHOWN)
        for task, own in settings.groupby(tasks, sort=False)
    }


def draw(
    folder: Folder, rows: Sequence[Row], results: pd.DataFrame, settings: pd.DataFrame, log: Log
) -> None:
    """Draws the best settings' scores and learning curves, with a panel for each task."""
    tasks, seeds = list(_best_by_task(settings).items())[:TASKS], len(results) // len(rows)
    scope = "1 seed" if seeds == 1 else f"{seeds} seeds"
    if (count := sum(len(shown) for _, shown in tasks)) < len(rows):
        scope += f", the best {count} of {len(rows)} settings"

    scores = results["eval_return"].to_numpy().reshape(len(rows), -1)
    metrics = log.read(["run", "env_steps", "return"])
    bars, bar_axes = plots.panels(len(tasks), size=(10, 1.8 + 0.4 * count / len(tasks)))
    curves, curve_axes = plots.panels(len(tasks), size=(10, 5 if len(tasks) == 1 else 3))
    colours: dict[str, str] = {}
    for (task, shown), bar_ax, curve_ax in zip(tasks, bar_axes, curve_axes, strict=True):
        title = f"{own_code.short(task)}, " if task else ""
        labels = [_label(rows[row], lost) for row, lost in shown["diverged"].items()]
        plots.scores(bar_ax, labels, shown, scores[shown.index])
        bar_ax.set_title(f"Fresh episodes: {title}{scope}", parse_math=False)
        for row, label in zip(shown.index, labels, strict=True):
            colour = colours.setdefault(_label(rows[row], 0), f"C{len(colours)}")
            band = statistics.band(metrics[metrics["run"] // seeds == row])
            plots.band(curve_ax, band.index, band["mean"], band["low"], band["high"], label, colour)
        drawn = "Training" if seeds == 1 else "Mean and 95% interval"
        curve_ax.set_title(f"{drawn}: {title}{scope}", parse_math=False)
        curve_ax.set_ylabel("training return")
        plots.steps_axis(curve_ax)
        plots.legend(curve_ax)
    folder.write_figure("scores.png", bars)
    folder.write_figure("curves.png", curves)


def _label(row: Row, diverged: int) -> str:
    named = {
        name: x for name, x in row.items() if name != "env" and (x is not None or len(row) < 2)
    }
    parts = [f"{name}={plots.text(x)}" for name, x in named.items()]
    text = ", ".join(parts) or "all runs"
    return textwrap.fill(f"{text} ({diverged} diverged)" if diverged else text, 44)
