"""A finished sweep's tables and pictures."""

import textwrap
from collections.abc import Sequence

import pandas as pd

from jaxrl.experiments.runs import plots, statistics
from jaxrl.experiments.runs.archive import Entry
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.runtime.plan import Plan, Row

__all__: list[str] = []

SHOWN = 10  # settings in a picture or a summary: the best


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
    return settings.sort_values("iqm", ascending=False, kind="stable").head(SHOWN)


def draw(
    folder: Folder, rows: Sequence[Row], results: pd.DataFrame, settings: pd.DataFrame, log: Log
) -> None:
    """Draws the best settings' scores and learning curves."""
    shown, seeds = best(settings), len(results) // len(rows)
    labels = [_label(rows[row], diverged) for row, diverged in shown["diverged"].items()]
    scope = "1 seed" if seeds == 1 else f"{seeds} seeds"
    if len(shown) < len(rows):
        scope += f", the best {len(shown)} of {len(rows)} settings"

    scores = results["eval_return"].to_numpy().reshape(len(rows), -1)[shown.index]
    folder.write_figure(
        "scores.png", plots.scores(labels, shown, scores, f"Fresh episodes: {scope}")
    )
    metrics = log.read(["run", "env_steps", "return"])
    bands = [statistics.band(metrics[metrics["run"] // seeds == row]) for row in shown.index]
    folder.write_figure(
        "curves.png", plots.curves(labels, bands, f"Mean and 95% interval: {scope}")
    )


def _label(row: Row, diverged: int) -> str:
    parts = [
        f"{name}={format(x, '.4g' if isinstance(x, float) else '')}" for name, x in row.items()
    ]
    text = ", ".join(parts) or "all runs"
    return textwrap.fill(f"{text} ({diverged} diverged)" if diverged else text, 44)
