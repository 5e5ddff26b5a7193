"""The microgrid's pictures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxrl.envs.microgrid import Params
from jaxrl.envs.microgrid.model import MARKET_TIER, PARTS
from jaxrl.envs.series import HOURS
from jaxrl.experiments.microgrid import scores
from jaxrl.experiments.runs import plots

_COLORS = {
    "mpc": "tab:purple",
    "rule": "tab:red",
    "best_constant": "tab:orange",
    "retailer": "tab:green",
    "random": "tab:gray",
}


def days(found: pd.DataFrame, best_action: int, p: Params) -> Figure:
    """Returns each test day's return and comfort, beside the baselines'. `found` is `by_day`'s."""
    figure, axes = plots.panels(3, size=(11, 2.8), sharex=True, height_ratios=[2, 1, 1])
    own, *others = found.index.unique("policy")
    policies = [own, *others[::-1]]
    units = [f"mean return ({_unit(p)})", "too cold (°C·h a house)", "too warm (°C·h a house)"]
    for ax, measure, unit in zip(axes, found, units, strict=False):
        table = found[measure].unstack()
        places, width = np.arange(len(table)), 0.8 / len(policies)
        for i, policy in enumerate(policies):
            label = policy.replace("best_constant", f"best constant (action {best_action})")
            style = {
                "label": f"{label}: {table[policy].mean():.3g}",
                "color": _COLORS.get(policy, "tab:blue"),
            }
            if len(table) <= 31:
                ax.bar(places + width * (i + 0.5) - 0.4, table[policy], width, **style)
            else:
                ax.plot(places, table[policy].to_numpy(), lw=1, zorder=9 - i, **style)
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set_ylabel(unit)
        plots.legend(ax, title="mean over the days")
    ticks = places[:: 1 + len(table) // 21]
    axes[-1].set(xticks=ticks, xticklabels=table.index[ticks], xlabel="day")
    axes[0].set_title("The test days")
    return figure


def profit(table: pd.DataFrame, p: Params) -> Figure:
    """Returns the parts of each policy's mean daily profit, alone and less the retailer's."""
    figure, axes = plots.panels(1, 2, size=(6.5, 1.5 + 0.45 * len(table)), sharey=True)
    euros, places = scores.euros(table, p), np.arange(len(table))
    titles = {"Income and costs": euros, "Less the retailer's": euros - euros.loc["retailer"]}
    for ax, (title, shown) in zip(axes, titles.items(), strict=True):
        ax.use_sticky_edges = False
        for i, name in enumerate(PARTS):
            before = shown[list(PARTS[:i])]
            left = np.where(
                shown[name] < 0, before.clip(upper=0).sum(axis=1), before.clip(0).sum(axis=1)
            )
            ax.barh(places, shown[name], 0.7, left, label=name)
        ax.plot(shown["return"], places, "D", color="black", label="profit")
        for place, x in enumerate(shown["return"]):
            ax.annotate(f"{x:.1f}", (1, place), xycoords=ax.get_yaxis_transform(), va="center")
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(title=title, xlabel="€ a day")
    axes[0].set(yticks=places, yticklabels=table.index, ylim=(len(table) - 0.5, -0.5))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def worth(results: pd.DataFrame, name: str, p: Params) -> Figure:
    """Returns the daily profit against a swept number, and its gain over the least one's."""
    figure, (ax,) = plots.panels(1, size=(9, 4.5))
    euros = results["eval_return"] * results.get("env.reward_cents", p.reward_cents) / 100
    means = euros.groupby(results[name]).mean()
    ax.plot(results[name], euros, ".", color="gray", label="a seed")
    ax.plot(means, "-", label="their mean")
    first = means.iloc[0]
    gain = ax.secondary_yaxis("right", (lambda x: 365 * (x - first), lambda x: x / 365 + first))
    gain.set_ylabel(f"gain over {means.index[0]:g}, at that rate (€ a year)")
    ax.set(xlabel=name, ylabel="profit on the test days (€ a day)", title=f"What {name} is worth")
    ax.legend(frameon=False)
    return figure


def folds(found: pd.DataFrame, p: Params) -> Figure:
    """Returns each held-back block's gain over the retailer, and what heating costs the houses."""
    figure, axes = plots.panels(2, size=(11, 3.2), sharex=True)
    blocks, shown = found.index.unique("test_days"), ["agent", "mpc", "rule", "best_constant"]
    profit, heating = (found[x].unstack().loc[blocks] for x in ("return", "heating_eur"))
    tables = {"profit": scores.euros(profit, p), "heating paid": heating}
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        gains = table.filter(shown).sub(table["retailer"], axis=0)
        gains.plot.bar(ax=ax, rot=0, width=0.8, color=[_COLORS.get(x, "tab:blue") for x in gains])
        ax.set(ylabel=f"{name}, less the retailer's (€ a day)", xlabel="the days held back")
        plots.legend(ax)
    return figure


def flows(hours: pd.DataFrame, p: Params, name: str = "") -> Figure:
    """Returns an episode's energy, prices, battery and indoor temperature."""
    figure, (use, trade, prices, battery, indoor) = plots.panels(5, size=(10, 2), sharex=True)
    (first, last), edges = hours["day"].iloc[[0, -1]], np.arange(len(hours) + 1)
    _, outdoor, buy, sell = np.asarray(p.series.values)[hours["day"], hours["hour"]].T
    title = (
        f"Day {first}: return" if first == last else f"Days {first} to {last}: mean daily return"
    )
    title += f" {HOURS * hours['reward'].mean():.3f}"
    line, width = (".-", 2) if first == last else ("-", 1.2)
    figure.suptitle(f"{name[:60]} – {title}" if name else title, parse_math=False)

    def bars(ax: plots.Axes, heights: pd.Series, label: str, color: str, base: float = 0) -> None:
        ax.bar(edges[:-1] + 0.5, heights, 0.9, base, label=label, color=color)

    bars(use, hours["load_kwh"], "loads", "tab:gray")
    bars(use, hours["tcl_kwh"], "heating", "tab:red", hours["load_kwh"])
    use.stairs(hours["wind_kwh"], edges, baseline=None, label="wind", linewidth=width, zorder=3)
    if p.series.solar_kwh is not None:
        use.stairs(hours["solar_kwh"], edges, baseline=None, label="sun", color="gold", zorder=3)
    use.set_ylabel("energy (kWh)")

    bars(trade, hours["sold_kwh"], "sold", "tab:green")
    bars(trade, -hours["bought_kwh"], "bought", "tab:orange")
    trade.set_ylabel("grid (kWh)")

    retail = p.price_cents + p.tier_cents * (hours["tier"] - MARKET_TIER)
    lines = {"to loads": (retail, "gray"), "buy": (buy, "orange"), "sell": (sell, "green")}
    for label, (cents, color) in lines.items():
        prices.stairs(
            cents, edges, baseline=None, label=label, color=f"tab:{color}", linewidth=width
        )
    prices.set_ylabel("price (cents/kWh)")

    battery.plot(edges[1:], hours["battery_kwh"], line, color="tab:purple", label="battery")
    battery.plot(edges[1:], hours["deferred_kwh"], line, color="tab:gray", label="load put off")
    battery.axhline(p.capacity_kwh, color="black", linestyle=":", label="capacity")
    battery.update_datalim([(0, 0)])
    battery.set_ylabel("stored (kWh)")

    indoor.axhspan(p.min_c, p.max_c, color="tab:green", alpha=0.12, label="comfort band")
    indoor.plot(edges[1:], hours["indoor_mean_c"], line, color="tab:red", label="mean house")
    spread = hours["indoor_min_c"], hours["indoor_max_c"]
    indoor.fill_between(edges[1:], *spread, color="tab:red", alpha=0.2, lw=0, label="all houses")
    indoor.set_title(f"outdoors {outdoor.min():.0f} to {outdoor.max():.0f} °C", loc="right", size=9)
    indoor.set(ylabel="indoors (°C)", xlabel="hour", xlim=(0, len(hours) + 0.2), xticks=edges[::3])
    if first < last:
        every = 1 + (last - first) // 20
        indoor.set_xticks(edges[: -1 : HOURS * every], range(first, last + 1, every))
        indoor.set_xlabel("day")
    for ax in figure.axes:
        ax.use_sticky_edges = False
        plots.legend(ax)
    return figure


def training_days(table: pd.DataFrame, p: Params) -> Figure:
    """Returns each training day's return as training goes, and their mean."""
    figure, (ax,) = plots.panels(1, size=(10, 5))
    curves = table.pivot(index="env_steps", columns="day", values="return").ffill()
    style = {"marker": "." if len(curves) == 1 else None}
    alpha = min(0.7, 3 / np.sqrt(curves.shape[1]))
    lines = ax.plot(curves, color="tab:blue", linewidth=0.6, alpha=alpha, **style)
    lines[0].set_label(f"each of {len(lines)} days")
    ax.plot(curves.mean(axis=1), color="black", linewidth=2, label="mean", **style)
    ax.set(ylabel=f"training return ({_unit(p)})", title="Returns on the training days")
    plots.steps_axis(ax)
    plots.legend(ax)
    return figure


def _unit(p: Params) -> str:
    return f"1 = €{scores.euros(1, p):g}"
