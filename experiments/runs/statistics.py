"""What a set of seeds says, with 95% intervals by the percentile bootstrap."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

RESAMPLES = 1000


def iqm(scores: np.ndarray, axis: int = 0) -> np.ndarray:
    """Returns the mean of the middle half; a quarter is rounded down."""
    return stats.trim_mean(scores, 0.25, axis)


def interval(values: np.ndarray, statistic: Callable) -> np.ndarray:
    """Returns the low and the high end of `statistic(values, axis)` over the seeds' axis, 0.

    One seed says nothing of the spread, so both are then NaN.
    """
    if len(values) == 1:
        return np.full((2, *values.shape[1:]), np.nan)
    options = {"n_resamples": RESAMPLES, "batch": 10, "method": "percentile", "rng": 0}
    return np.array(stats.bootstrap([values], statistic, axis=0, **options).confidence_interval)


def band(metrics: pd.DataFrame) -> pd.DataFrame:
    """Returns the `mean` return of some runs, with its `low` and `high`, by steps.

    Where a run ended no episode, or has stopped, its last return stands.
    """
    curves = metrics.pivot(index="env_steps", columns="run", values="return")
    curves = curves.dropna(axis=1, how="all").ffill().dropna()
    if curves.empty:
        return pd.DataFrame(columns=["mean", "low", "high"], dtype=float)
    curves = curves.iloc[:: 1 + len(curves) // 400]
    low, high = interval(curves.to_numpy().T, np.mean)
    return pd.DataFrame({"mean": curves.mean(axis=1), "low": low, "high": high})
