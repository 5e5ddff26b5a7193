"""Estimates over tasks and seeds, after Agarwal et al. 2021.

Scores are `[..., seeds, tasks]`. An interval is a 95% percentile bootstrap that is stratified: each
task keeps its place, and its seeds are drawn again by themselves.
"""

from collections.abc import Callable

import numpy as np
from scipy import stats

from jaxrl.experiments.runs import statistics

NUMBERS = 2**22  # in one batch of resamples


def iqm(scores: np.ndarray) -> np.ndarray:
    """Returns the mean of the middle half of all runs."""
    return statistics.iqm(scores.reshape(*scores.shape[:-2], -1), axis=-1)


def improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Returns the chance that a run of ours beats one of theirs on a random task. A tie is half."""
    n, m = ours.shape[-2], theirs.shape[-2]
    ranks = stats.rankdata(np.concatenate([ours, theirs], axis=-2), axis=-2)
    return (ranks[..., :n, :].sum(-2) - n * (n + 1) / 2).mean(-1) / (n * m)


def profile(thresholds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the share of all runs that lie above each threshold, `[..., thresholds]`."""
    return np.stack([(scores > x).mean((-2, -1)) for x in thresholds], axis=-1)


def with_interval(
    statistic: Callable[..., np.ndarray], *scores: np.ndarray, resamples: int, seed: int = 0
) -> np.ndarray:
    """Returns the statistic, and the low and the high end of its interval, `[3, ...]`.

    One seed says nothing of the spread, so the ends are then NaN.
    """
    middle = statistic(*scores)
    if any(x.shape[-2] == 1 for x in scores):
        return np.array([middle, middle * np.nan, middle * np.nan])
    random, found = np.random.default_rng(seed), []
    batch = max(1, NUMBERS // sum(x.size for x in scores))

    def draw(x: np.ndarray, count: int) -> np.ndarray:
        seeds, tasks = x.shape[-2:]
        return np.moveaxis(
            x[..., random.integers(seeds, size=(count, seeds, tasks)), range(tasks)], -3, 0
        )

    for done in range(0, resamples, batch):
        found.append(statistic(*(draw(x, min(batch, resamples - done)) for x in scores)))
    return np.array([middle, *np.percentile(np.concatenate(found), [2.5, 97.5], axis=0)])
