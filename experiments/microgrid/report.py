"""What `microgrid train`, `evaluate` and `plan` all leave: the test days beside the baselines."""

from jaxrl.envs.files.series import Series, parse_days
from jaxrl.experiments.microgrid import figures, scores
from jaxrl.experiments.runs import Result, training
from jaxrl.experiments.runs.folder import Folder

__all__: list[str] = []

FILES = ("days.csv", "comfort.csv", "days.png", "flows_day_*.png")


def days_to_score(series: Series, test: str, plot: str | None) -> tuple[list[int], list[int]]:
    test_days = parse_days(test, series.days, "--test-days")
    plot_days = test_days[:1] if plot is None else parse_days(plot, series.days, "--plot-days")
    return test_days, plot_days


def score(
    operator: scores.Operator, seed: int, test_days: list[int], plot_days: list[int], folder: Folder
) -> Result:
    """Returns the operator's `days` and `comfort`, on devices that nothing has learned from."""
    key = training.evaluation_key(seed)
    found, best = scores.by_day(operator, key, test_days)
    days = found["return"].unstack().rename(columns={operator.name: "return"})
    days = days[["return", *scores.BASELINES]].rename_axis(columns=None).reset_index()
    tables = {"days": days, "comfort": found[list(scores.COMFORT)].reset_index()}
    for name, table in tables.items():
        folder.write_table(f"{name}.csv", table)
    if folder.writable:
        folder.write_figure("days.png", figures.days(found, operator.name, best))
        for day in plot_days:
            picture = figures.flows(scores.flows(operator, key, day), operator.env_params)
            folder.write_figure(f"flows_day_{day}.png", picture)

    means = found.astype(float).groupby("policy", sort=False).mean().to_dict()
    summary = {
        "test_return": means["return"][operator.name],
        "eval_return": means["return"][operator.name],
        "baselines": {name: means["return"][name] for name in scores.BASELINES},
        "best_constant_action": best,
        **{name: means[name] for name in scores.COMFORT},
    }
    return Result(summary, tables)
