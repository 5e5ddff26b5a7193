"""What the operator sees."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.microgrid import loads
from jaxrl.envs.microgrid.params import Params
from jaxrl.envs.microgrid.state import State, clock, earliest, end
from jaxrl.envs.series import HOURS

GRID_OBSERVATIONS = ("base_load", "counter", "hour", "battery", "wind", "buy", "sell")
PRICE_SCALE = 5  # cents; prices have spikes, so they are seen as asinh(price / this)
_PAST = {"last": (1, 1), "mean": (1, 24), "ahead": (18, 23)}  # hours ago, both ends included


def names(p: Params) -> tuple[str, ...]:
    """Returns what follows each house's warmth in an observation."""
    found: tuple[str, ...] = GRID_OBSERVATIONS
    if p.observe_outdoor:
        found += ("outdoor",)
    if p.accounts:
        past = (f"{span}_{name}" for span in _PAST for name in ("wind", "buy", "sell"))
        found += ("deferred", "overpaid", "left", "capacity", "rate", *past)
    return found


def observe(state: State, p: Params) -> Array:
    """Returns each house's warmth, then the `names`. Solar power counts as wind."""
    time = jnp.minimum(state.time, end(state) - 1)
    (day, hour), count = clock(state, time), len(state.devices.patience)
    warmth = ((state.devices.indoor_c - p.min_c) / (p.max_c - p.min_c) + 1) / 2
    grid = [
        _base_load(p, day, hour, count),
        state.price_counter / p.max_counter,
        hour / (HOURS - 1),
        state.battery_kwh / jnp.maximum(p.capacity_kwh, 1e-9),
        *(_market(p, day, hour, len(warmth)) if p.causal else p.series.scores[day, hour]),
    ]
    if p.observe_outdoor:
        grid.append(p.series.values[day, hour, 1] / 10)
    if p.accounts:
        grid += [
            loads.deferred_kwh(state) / count,
            jnp.arcsinh(state.overpaid_cents / (PRICE_SCALE * count)),
            (end(state) - state.time) / (HOURS * p.episode_days),
            p.capacity_kwh / len(warmth),
            p.rate_kwh / len(warmth),
        ]
        ago = jnp.maximum(time - jnp.arange(HOURS + 1), earliest(state, p))
        past = jnp.stack(_market(p, *clock(state, ago), len(warmth)))
        grid += [x for low, high in _PAST.values() for x in past[:, low : high + 1].mean(1)]
    return jnp.concatenate([warmth, jnp.stack(grid)])


def in_units(obs: Array, p: Params, loads: int) -> dict[str, Array]:
    """Returns observations `[..., size]` under `accounts` in kWh, cents, °C and hours, by name."""
    houses, profile = obs.shape[-1] - len(names(p)), np.array(p.base_load_kwh)
    seen = {name: obs[..., houses + i] for i, name in enumerate(names(p))}
    found = {
        "indoor": p.min_c + (2 * obs[..., :houses].mean(-1) - 1) * (p.max_c - p.min_c),
        "base_load": (profile.min() + seen["base_load"] * (np.ptp(profile) or 1)) * loads,
        "counter": jnp.round(seen["counter"] * p.max_counter).astype(int),
        "hour": jnp.round(seen["hour"] * (HOURS - 1)).astype(int),
        "battery": seen["battery"] * seen["capacity"] * houses,
        "outdoor": seen["outdoor"] * 10,
        "deferred": seen["deferred"] * loads,
        "overpaid": jnp.sinh(seen["overpaid"]) * PRICE_SCALE * loads,
        "left": jnp.round(seen["left"] * HOURS * p.episode_days),
    }
    for name in seen.keys() - found:
        is_price = name.endswith(("buy", "sell"))
        found[name] = jnp.sinh(seen[name]) * PRICE_SCALE if is_price else seen[name] * houses
    return found


def _base_load(p: Params, day: Array, hour: Array, count: int) -> Array:
    profile = np.array(p.base_load_kwh)
    low, span = profile.min(), np.ptp(profile) or 1
    if p.series.load_kwh is None:
        return jnp.asarray((profile - low) / span)[hour]
    return (loads.base_kwh(p, day, hour, count) - low) / span


def _market(p: Params, day: Array, hour: Array, houses: int) -> list[Array]:
    """Returns wind, buy and sell on fixed scales."""
    buy, sell = (jnp.arcsinh(p.series.values[..., i] / PRICE_SCALE)[day, hour] for i in (2, 3))
    return [p.series.supply_kwh(day, hour) / houses, buy, sell]
