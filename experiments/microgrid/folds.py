"""Cross-validation: each block of four weeks is held back in turn."""

from collections.abc import Sequence

import pandas as pd

from jaxrl import Agent
from jaxrl.envs.series import Series, format_days
from jaxrl.errors import InputError
from jaxrl.experiments.microgrid import scores
from jaxrl.experiments.runs import training

DAYS = 28


def rows(series: Series) -> list[dict[str, object]]:
    """Returns each fold's training days. Those after the last whole block are never held back."""
    if series.days < 2 * DAYS:
        raise InputError(f"--folds needs a series of {2 * DAYS} days or more, not {series.days}")
    kept = ([x for x in range(series.days) if x // DAYS != i] for i in range(series.days // DAYS))
    return [{"env.days": format_days(days)} for days in kept]


def block_of(train_days: Sequence[int]) -> list[int]:
    """Returns the days that a fold holds back."""
    first = min(set(range(len(train_days) + 1)) - set(train_days))
    return list(range(first, first + DAYS))


def table(made: Sequence[Agent], runs: pd.DataFrame, seed: int, tune: bool) -> pd.DataFrame:
    """Returns a row for each block and policy. `runs` has each run's mean `MEASURES`, in order."""
    key, seeds, found = training.evaluation_key(seed), len(runs) // len(made), {}
    env = scores.grid_of(made[0])  # one for all blocks, so that the baselines compile once
    for number, agent in enumerate(made):
        days, p = scores.grid_of(agent).days, agent.env_params
        block = block_of(days)
        baselines, _ = scores.baselines(env, p.replace(days=None), key, block, days if tune else ())
        means = scores.by_day(baselines, key, block).groupby("policy", sort=False).mean()
        own = runs.iloc[number * seeds : (number + 1) * seeds].mean().to_frame("agent").T
        both = pd.concat([own, means]).astype(float)
        both["heating_eur"] = scores.euros(both["heating"], p)
        found[format_days(block)] = both[["return", "heating_eur", *scores.COMFORT]]
    return pd.concat(found, names=["test_days", "policy"])


def summary(found: pd.DataFrame) -> dict[str, object]:
    means, returns = found.groupby("policy", sort=False).mean(), found["return"].unstack()
    others = means.index.drop("agent")
    return {
        "test_return": means["return"]["agent"],
        "baselines": means["return"][others].to_dict(),
        "blocks": len(returns),
        "blocks_won": {x: int((returns["agent"] > returns[x]).sum()) for x in others},
        "heating_eur": means["heating_eur"].to_dict(),
    }
