"""What `microgrid train`, `evaluate` and `plan` all leave: the test days beside the baselines."""

from jaxrl.envs.microgrid import Params
from jaxrl.envs.microgrid.model import PARTS
from jaxrl.envs.series import Series, parse_days
from jaxrl.errors import InputError
from jaxrl.experiments.microgrid import figures, scores
from jaxrl.experiments.runs import Result, training
from jaxrl.experiments.runs.folder import Folder

FILES = ("days.csv", "comfort.csv", "profit.csv", "days.png", "profit.png", "flows_day_*.png")


def held_out(series: Series, given: str | None, preset: str) -> str:
    """Returns --test-days: by default every fifth week, or the paper's days in its own model."""
    if given is not None or preset != "realistic":
        return "50-59" if given is None else given
    if (last := series.days // 7 - 1) < 1:
        raise InputError("the series has no whole week to spare for a test; give --test-days")
    return f"w{min(4, last)}-{last}/5"


def days_to_score(series: Series, test: str, plot: str | None) -> tuple[list[int], list[int]]:
    test_days = parse_days(test, series.days, "--test-days")
    plot_days = test_days[:1] if plot is None else parse_days(plot, series.days, "--plot-days")
    return test_days, plot_days


def episodes(test_days: list[int], plot_days: list[int], p: Params) -> list[list[int]]:
    """Returns the days of each episode that is scored or drawn."""
    others = sorted(set(plot_days) - set(test_days))
    found = (scores.stretches(days, p.episode_days) for days in (test_days, others) if days)
    return sorted(x for own in found for x in own)


def score(
    operator: scores.Operator,
    seed: int,
    test_days: list[int],
    plot_days: list[int],
    folder: Folder,
    synthetic: bool,
) -> Result:
    """Returns the operator's `days`, `comfort` and `profit`, on devices that nothing has seen."""
    key, (_, env, p, _) = training.evaluation_key(seed), operator
    others = [] if synthetic else sorted(set(env.days) - set(test_days))
    baselines, best = scores.baselines(env, p, key, test_days, others)
    found = scores.by_day([operator, *baselines], key, test_days)
    names = [x.name for x in baselines]
    days = found["return"].unstack().rename(columns={operator.name: "return"})
    profit = found[[*PARTS, "return"]].astype(float).groupby("policy", sort=False).mean()
    tables = {
        "days": days[["return", *names]].rename_axis(columns=None).reset_index(),
        "comfort": found[list(scores.COMFORT)].reset_index(),
        "profit": profit.reset_index(),
    }
    for name, table in tables.items():
        folder.write_table(f"{name}.csv", table)
    if folder.writable:
        folder.write_figure("days.png", figures.days(found, best, p))
        folder.write_figure("profit.png", figures.profit(profit, p))
        for own in episodes(test_days, plot_days, p):
            if asked := [day for day in own if day in plot_days]:
                hours = scores.flows(operator, key, own, scores.episodes_for(test_days))
                folder.write_figure(f"flows_day_{asked[0]}.png", figures.flows(hours, p))

    means = found.astype(float).groupby("policy", sort=False).mean().to_dict()
    summary = {
        "test_return": means["return"][operator.name],
        "eval_return": means["return"][operator.name],
        "baselines": {name: means["return"][name] for name in names},
        "best_constant_action": best,
        "heating_eur": {name: scores.euros(x, p) for name, x in means["heating"].items()},
        **{name: means[name] for name in scores.COMFORT},
        "synthetic": synthetic,
    }
    return Result(summary, tables)
