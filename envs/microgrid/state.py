"""The microgrid between two hours, and where in the series it stands."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.envs.microgrid.params import Params
from jaxrl.envs.series import HOURS

DUE, EMPTY = -1.0, -2.0  # in place of a draw: the slot fell due in the last hour, or holds nothing


class Devices(struct.PyTreeNode):
    """What a reset draws: N houses, with their temperatures, and M loads."""

    c_a: Array
    c_m: Array
    q: Array
    power: Array
    indoor_c: Array
    mass_c: Array
    sensitivity: Array
    patience: Array


class State(struct.PyTreeNode):
    """The grid `time` hours after the start of `day`. What its settings do not need is `None`."""

    time: Array
    day: Array
    devices: Devices
    battery_kwh: Array
    price_counter: Array
    # In hour k, load j put off `shifted_kwh[k] * sensitivity[j]`, so one array of slots is enough.
    shifted_kwh: Array  # [24]
    slots: Array  # [24, M]: the draw that decides when that falls due
    end: Array | None = None  # the `time` at which an episode of several days is over
    early_kwh: Any = None  # [M], 0 or less: used early, and not yet made up for by using less
    overpaid_cents: Any = None  # what loads have paid over the market price, before refunds


def midnight(day: Array, devices: Devices, p: Params) -> State:
    """Returns the state at the start of an episode: an empty battery, and no load put off."""
    loads = len(devices.patience)
    return State(
        time=jnp.int32(0),
        day=day,
        devices=devices,
        battery_kwh=jnp.zeros(()),
        price_counter=jnp.int32(0),
        shifted_kwh=jnp.zeros(HOURS),
        slots=jnp.full((HOURS, loads), EMPTY, float),
        end=HOURS * _days_in_a_row(day, p) if p.episode_days > 1 else None,
        early_kwh=jnp.zeros(loads) if p.accounts else None,
        overpaid_cents=jnp.zeros(()) if p.accounts else None,
    )


def first_day(key: Array, p: Params) -> Array:
    """Draws a day that begins a whole episode, or that begins a stretch too short for one."""
    if p.episode_days == 1:
        return jax.random.choice(key, p.days)
    whole = _days_in_a_row(p.days, p) == p.episode_days
    starts = whole | ~_allowed(p)[p.days - 1]
    return jax.random.choice(key, p.days, p=starts / starts.sum())


def end(state: State) -> int | Array:
    """Returns the `time` at which the episode is over."""
    return HOURS if state.end is None else state.end


def clock(state: State, time: Array) -> tuple[Array, Array]:
    """Returns the series' day and hour at a `time` of the episode."""
    within_a_day = state.end is None and state.overpaid_cents is None  # only `accounts` look back
    return (state.day, time) if within_a_day else (state.day + time // HOURS, time % HOURS)


def earliest(state: State, p: Params) -> int | Array:
    """Returns the first `time` that may be seen. In training, none is of a held-back day."""
    if not p.lookback:
        return 0
    return jnp.where(state.day > 0 if p.testing else _allowed(p)[state.day - 1], -HOURS, 0)


def _days_in_a_row(day: Array, p: Params) -> Array:
    ahead = _allowed(p)[jnp.asarray(day)[..., None] + jnp.arange(p.episode_days)]
    return jnp.cumprod(ahead, -1).sum(-1, jnp.int32)


def _allowed(p: Params) -> Array:
    """Returns whether episodes may have each day. Past the series, and so at −1, they may not."""
    return jnp.zeros(p.series.days + p.episode_days, bool).at[p.days].set(True)
