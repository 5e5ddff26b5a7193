"""What a set of seeds says, with 95% intervals by the percentile bootstrap."""

from collections.abc import Callable

import numpy as np
import pandas as pd

__all__: list[str] = []

RESAMPLES = 1000


def iqm(scores: np.ndarray) -> np.ndarray:
    """Returns the mean of the middle half along the first axis; a quarter is rounded down."""
    cut = len(scores) // 4
    return np.sort(scores, axis=0)[cut : len(scores) - cut].mean(0)


def interval(values: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Returns the low and the high end of a statistic of the first axis, which is the seeds'."""
    generator, seeds = np.random.default_rng(0), len(values)
    found = [statistic(values[generator.integers(seeds, size=seeds)]) for _ in range(RESAMPLES)]
    return np.percentile(found, [2.5, 97.5], axis=0)


def band(metrics: pd.DataFrame) -> pd.DataFrame:
    """Returns the `mean` return of some runs, with its `low` and `high`, by steps.

    Where a run ended no episode, or has stopped, its last return stands.
    """
    curves = metrics.pivot(index="env_steps", columns="run", values="return")
    curves = curves.dropna(axis=1, how="all").ffill().dropna()
    if curves.empty:
        return pd.DataFrame(columns=["mean", "low", "high"], dtype=float)
    curves = curves.iloc[:: 1 + len(curves) // 400]
    low, high = interval(curves.to_numpy().T, lambda x: x.mean(0))
    return pd.DataFrame({"mean": curves.mean(axis=1), "low": low, "high": high})
