"""The microgrid's pictures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxrl.envs.files.series import HOURS
from jaxrl.envs.microgrid import Params
from jaxrl.envs.microgrid.model import MARKET_TIER
from jaxrl.experiments.runs import plots

__all__: list[str] = []


def days(found: pd.DataFrame, name: str, best_action: int) -> Figure:
    """Returns each test day's return and comfort, beside the baselines'. `found` is `by_day`'s."""
    figure, axes = plots.panels(3, size=(11, 2.8), sharex=True, height_ratios=[2, 1, 1])
    styles = {
        name: (name, "tab:blue"),
        "best_constant": (f"best constant (action {best_action})", "tab:orange"),
        "retailer": ("retailer", "tab:green"),
        "random": ("random", "tab:gray"),
    }
    units = ["mean return (1 = €100)", "too cold (°C·h a house)", "too warm (°C·h a house)"]
    for ax, measure, unit in zip(axes, found, units, strict=True):
        table = found[measure].unstack()
        places = np.arange(len(table))
        for i, (policy, (label, color)) in enumerate(styles.items()):
            label = f"{label}: {table[policy].mean():.3g}"
            if len(table) <= 31:
                ax.bar(places + 0.2 * (i - 1.5), table[policy], 0.2, color=color, label=label)
            else:
                ax.plot(
                    places, table[policy].to_numpy(), color=color, label=label, lw=1, zorder=9 - i
                )
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set_ylabel(unit)
        plots.legend(ax, title="mean over the days")
    ticks = places[:: 1 + len(table) // 21]
    axes[-1].set(xticks=ticks, xticklabels=table.index[ticks], xlabel="day")
    axes[0].set_title("The test days")
    return figure


def flows(hours: pd.DataFrame, p: Params, name: str = "") -> Figure:
    """Returns one day's energy, prices, battery and indoor temperature."""
    figure, (use, trade, prices, battery, indoor) = plots.panels(5, size=(10, 2), sharex=True)
    day, edges = int(hours["day"].iloc[0]), np.arange(HOURS + 1)
    _, outdoor, buy, sell = np.asarray(p.series.values)[day].T
    title = f"Day {day}: return {hours['reward'].sum():.3f}"
    figure.suptitle(f"{name[:60]} – {title}" if name else title, parse_math=False)

    def bars(ax: plots.Axes, heights: pd.Series, label: str, color: str, base: float = 0) -> None:
        ax.bar(edges[:-1] + 0.5, heights, 0.9, base, label=label, color=color)

    bars(use, hours["load_kwh"], "loads", "tab:gray")
    bars(use, hours["tcl_kwh"], "heating", "tab:red", hours["load_kwh"])
    use.stairs(hours["wind_kwh"], edges, baseline=None, label="wind", linewidth=2, zorder=3)
    use.set_ylabel("energy (kWh)")

    bars(trade, hours["sold_kwh"], "sold", "tab:green")
    bars(trade, -hours["bought_kwh"], "bought", "tab:orange")
    trade.set_ylabel("grid (kWh)")

    retail = p.price_cents + p.tier_cents * (hours["tier"] - MARKET_TIER)
    lines = {"to loads": (retail, "gray"), "buy": (buy, "orange"), "sell": (sell, "green")}
    for label, (cents, color) in lines.items():
        prices.stairs(cents, edges, baseline=None, label=label, color=f"tab:{color}", linewidth=2)
    prices.set_ylabel("price (cents/kWh)")

    battery.plot(edges[1:], hours["battery_kwh"], ".-", color="tab:purple", label="battery")
    battery.axhline(p.capacity_kwh, color="black", linestyle=":", label="capacity")
    battery.update_datalim([(0, 0)])
    battery.set_ylabel("stored (kWh)")

    indoor.axhspan(p.min_c, p.max_c, color="tab:green", alpha=0.12, label="comfort band")
    indoor.plot(edges[1:], hours["indoor_mean_c"], ".-", color="tab:red", label="mean house")
    spread = hours["indoor_min_c"], hours["indoor_max_c"]
    indoor.fill_between(edges[1:], *spread, color="tab:red", alpha=0.2, lw=0, label="all houses")
    indoor.set_title(f"outdoors {outdoor.min():.0f} to {outdoor.max():.0f} °C", loc="right", size=9)
    indoor.set(ylabel="indoors (°C)", xlabel="hour", xlim=(0, HOURS + 0.2), xticks=edges[::3])
    for ax in figure.axes:
        ax.use_sticky_edges = False
        plots.legend(ax)
    return figure


def training_days(table: pd.DataFrame) -> Figure:
    """Returns each training day's return as training goes, and their mean."""
    figure, (ax,) = plots.panels(1, size=(10, 5))
    curves = table.pivot(index="env_steps", columns="day", values="return").ffill()
    style = {"marker": "." if len(curves) == 1 else None}
    alpha = min(0.7, 3 / np.sqrt(curves.shape[1]))
    lines = ax.plot(curves, color="tab:blue", linewidth=0.6, alpha=alpha, **style)
    lines[0].set_label(f"each of {len(lines)} days")
    ax.plot(curves.mean(axis=1), color="black", linewidth=2, label="mean", **style)
    ax.set(ylabel="training return (1 = €100)", title="Returns on the training days")
    plots.steps_axis(ax)
    plots.legend(ax)
    return figure
