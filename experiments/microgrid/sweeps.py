"""`jaxrl microgrid sweep`: operators of many seeds and settings, scored on the test days."""

import dataclasses
from operator import itemgetter

import jax
import numpy as np
import pandas as pd

from jaxrl.envs.series import parse_days
from jaxrl.errors import InputError
from jaxrl.experiments.flags import CHOSEN
from jaxrl.experiments.microgrid import figures, operators, scores, study
from jaxrl.experiments.microgrid.config import MicrogridSweep
from jaxrl.experiments.runs import Result, agents, cluster, training
from jaxrl.experiments.sweep import command
from jaxrl.runtime.plan import Plan, table
from jaxrl.runtime.slots import Slots


def sweep(config: MicrogridSweep) -> Result:
    """Returns what `jaxrl sweep` does, with each run's mean daily return on the test days."""
    cluster.join(config)
    series, asked = study.asked_by(config)
    rows = [dict(row) for row in table(config.axes(), config.rows)]
    axes = list(dict.fromkeys(name for row in rows for name in row))
    for name in axes:
        if name in (*config.settings(), *config.reserved, *CHOSEN):
            advice = config.reserved.get(name, "it is given otherwise")
            raise InputError(f"{name} cannot be swept here: {advice}")
    test_days = parse_days(asked["test_days"], series.days, "--test-days")
    settings = asked["settings"]
    loaded = asked | {"settings": settings | {"env.data": series}}
    rows, made = agents.build_rows(loaded, rows, operators.make)

    def score(plan: Plan, slots: Slots) -> np.ndarray:
        states, found = slots.take(slots.finished), []
        for place, run in enumerate(slots.finished):
            operator = scores.trained(plan.agent(run), jax.tree.map(itemgetter(place), states))
            days = scores.play(operator, training.evaluation_key(plan.seed(run)), test_days)
            found.append(days["return"].mean())
        return np.array(found)

    asked["settings"] = settings | {"env.data": config.data}
    folder, result = command.run(config, asked, rows, made, score, ["worth.png"])
    results = result.tables["results"]
    if len(axes) == 1 and pd.api.types.is_any_real_numeric_dtype(results[axes[0]]):
        folder.write_figure("worth.png", figures.worth(results, axes[0], made[0].env_params))
    summary = result.summary | {
        "days_overlap": not set(scores.grid_of(made[0]).days).isdisjoint(test_days),
        "synthetic": config.data is None,
    }
    return folder.finish(dataclasses.replace(result, summary=summary))
