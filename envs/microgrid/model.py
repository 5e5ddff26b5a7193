"""A microgrid, after Nakabi and Toivanen (2021, doi:10.1016/j.segan.2020.100413).

An operator with a wind farm, a battery and a grid link serves heated houses (thermostatically
controlled loads, TCLs) and loads that respond to its price. An episode is one day, and a step one
hour. Energy is in kWh, and prices in euro cents per kWh. docs/microgrid.md gives the equations.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.envs.files.series import HOURS, Series
from jaxrl.errors import InputError
from jaxrl.runtime.settings import setting
from jaxrl.utils import any_lane, select

__all__: list[str] = []

ACTION_SHAPE = (4, 5, 2, 2)  # heating level, price tier, discharge, charge
NUM_ACTIONS = math.prod(ACTION_SHAPE)
MARKET_TIER = 2
GRID_OBSERVATIONS = ("base_load", "counter", "hour", "battery", "wind", "buy", "sell")
DUE, EMPTY = -1.0, -2.0  # in place of a draw: the slot fell due in the last hour, or holds nothing
BASE_LOAD_KWH = (
    *(0.4, 0.3, 0.2, 0.2, 0.2, 0.2, 0.3, 0.5, 0.6, 0.6, 0.5, 0.5),
    *(0.5, 0.4, 0.4, 0.6, 0.8, 1.4, 1.2, 0.9, 0.8, 0.6, 0.5, 0.4),
)
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "latest": {"max_c": 24.0, "sub_steps": 1, "c_a": 0.01, "c_a_std": 0.003},
}


class Params(struct.PyTreeNode):
    """The grid's constants, at the preset `paper`."""

    series: Series = struct.field(metadata={"setting": False})
    days: Array  # those that a reset picks from

    min_c: float = setting(19.0, unit="°C", help="a colder house is always heated")
    max_c: float = setting(25.0, unit="°C", help="a house this warm never is")
    start_min_c: float = setting(15.0, unit="°C", help="the coldest house at midnight")
    start_max_c: float = setting(24.0, unit="°C", help="the warmest")
    sub_steps: int = setting(2, 1, 60, static=True, help="of heating, in an hour")
    c_a: float = setting(0.004, 0, 1, help="indoor air's coupling to outdoor air, per sub-step")
    c_a_std: float = setting(0.0008, 0, help="its spread among devices")
    c_m: float = setting(0.3, 0, 1, help="its coupling to the building's mass, per sub-step")
    c_m_std: float = setting(0.004, 0, help="its spread among devices")
    q: float = setting(0.0, unit="°C", help="other heat in a sub-step")
    q_std: float = setting(0.01, 0, help="its spread among devices")
    power: float = setting(1.5, 0, unit="kWh", help="a heater's hour, and its °C in a sub-step")
    power_std: float = setting(0.01, 0, help="its spread among devices")

    base_load_kwh: tuple[float, ...] = setting(
        BASE_LOAD_KWH, 0, static=True, unit="kWh", help="a load in each hour"
    )
    sensitivity: float = setting(0.4, help="the share of a load that moves for each tier")
    sensitivity_std: float = setting(0.3, 0, help="its spread among devices")
    patience: float = setting(10.0, unit="hours", help="how long a load waits")
    patience_std: float = setting(6.0, 0, help="its spread among devices")

    capacity_kwh: float = setting(500.0, 0, unit="kWh", help="what the battery holds")
    rate_kwh: float = setting(250.0, 0, unit="kWh", help="the most that it moves in an hour")
    efficiency: float = setting(0.9, 0, 1, help="the share that it keeps, each way")

    price_cents: float = setting(5.48, unit="cents/kWh", help="paid by loads at the market tier")
    tier_cents: float = setting(1.5, unit="cents/kWh", help="between tiers")
    max_counter: int = setting(4, 1, help="tiers that may add up above the market's")
    heating_cents: float = setting(3.2, unit="cents/kWh", help="paid by houses")
    wind_cents: float = setting(3.2, unit="cents/kWh", help="what wind costs")
    export_cents: float = setting(0.09, unit="cents/kWh", help="earned over the selling price")
    import_cents: float = setting(0.97, unit="cents/kWh", help="paid over the buying price")
    reward_cents: float = setting(10_000.0, 1e-6, unit="cents", help="the profit of a reward of 1")

    observe_outdoor: bool = setting(False, static=True, help="show the outdoor temperature")
    causal: bool = setting(
        False, static=True, help="show wind and prices with no later hour's help"
    )

    def check(self) -> None:
        """Raises `InputError` if the constants cannot hold together."""
        if len(self.base_load_kwh) != HOURS:
            raise InputError(
                f"env.base_load_kwh needs {HOURS} values, not {len(self.base_load_kwh)}"
            )
        low, high, first, last = self.min_c, self.max_c, self.start_min_c, self.start_max_c
        if any(isinstance(x, jax.core.Tracer) for x in (low, high, first, last)):
            return
        if low >= high:
            raise InputError(f"env.min_c={low:g} must be below env.max_c={high:g}")
        if first > last:
            raise InputError(f"env.start_min_c={first:g} must not pass env.start_max_c={last:g}")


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
    """The grid before the hour `time`."""

    time: Array
    day: Array
    devices: Devices
    battery_kwh: Array
    price_counter: Array
    # In hour k, load j put off `shifted_kwh[k] * sensitivity[j]`, so one array of slots is enough.
    shifted_kwh: Array  # [24]
    slots: Array  # [24, M]: the draw that decides when that falls due


def midnight(day: Array, devices: Devices) -> State:
    """Returns the state at the start of a day: an empty battery, and no load put off."""
    return State(
        time=jnp.int32(0),
        day=day,
        devices=devices,
        battery_kwh=jnp.zeros(()),
        price_counter=jnp.int32(0),
        shifted_kwh=jnp.zeros(HOURS),
        slots=jnp.full((HOURS, len(devices.patience)), EMPTY, float),
    )


def observe(state: State, p: Params) -> Array:
    """Returns each house's warmth, then the `GRID_OBSERVATIONS`, then any outdoor temperature."""
    hour = jnp.minimum(state.time, HOURS - 1)
    warmth = ((state.devices.indoor_c - p.min_c) / (p.max_c - p.min_c) + 1) / 2
    base = np.array(p.base_load_kwh)
    grid = [
        jnp.asarray((base - base.min()) / (np.ptp(base) or 1))[hour],
        state.price_counter / p.max_counter,
        hour / (HOURS - 1),
        state.battery_kwh / jnp.maximum(p.capacity_kwh, 1e-9),
    ]
    wind, outdoor, buy, sell = p.series.values[state.day, hour]
    if p.causal:  # on fixed scales; prices have spikes
        grid += [wind / len(warmth), jnp.arcsinh(buy / 5), jnp.arcsinh(sell / 5)]
    else:
        grid += list(p.series.scores[state.day, hour])
    if p.observe_outdoor:
        grid.append(outdoor / 10)
    return jnp.concatenate([warmth, jnp.stack(grid)])


def advance(state: State, action: Array, draws: Array, p: Params) -> tuple[State, dict[str, Array]]:
    """Returns the state after an hour, and its reward and flows. `draws` are uniform, `[M]`."""
    level, tier, discharge, charge = jnp.unravel_index(action, ACTION_SHAPE)
    wind, outdoor, buy, sell = p.series.values[state.day, state.time]

    counter = state.price_counter + jnp.int32(tier) - MARKET_TIER
    tier = jnp.where(counter > p.max_counter, MARKET_TIER, tier)
    state, load = _serve_loads(state, tier - MARKET_TIER, draws, p)

    share = level / (ACTION_SHAPE[0] - 1)
    budget = jnp.maximum(0, jnp.minimum(share * len(state.devices.power) * p.power, wind - load))
    on = _dispatch(state.devices, budget, p)
    heating = jnp.sum(on * state.devices.power)

    battery, bought, sold = _balance(state.battery_kwh, wind - load - heating, charge, discharge, p)
    profit = (
        load * (p.price_cents + p.tier_cents * (tier - MARKET_TIER))
        + heating * p.heating_cents
        - wind * p.wind_cents
        + sold * (sell + p.export_cents)
        - bought * (buy + p.import_cents)
    )
    state = state.replace(
        time=state.time + 1,
        devices=_heat(state.devices, on, outdoor, p),
        battery_kwh=battery,
        price_counter=jnp.minimum(counter, p.max_counter),
    )
    indoor = state.devices.indoor_c
    waiting = (state.slots >= 0) * state.shifted_kwh[:, None] * state.devices.sensitivity
    return state, {
        "day": state.day,
        "hour": state.time - 1,
        "reward": profit / p.reward_cents,
        "tier": tier,
        "wind_kwh": wind,
        "load_kwh": load,
        "budget_kwh": budget,
        "tcl_kwh": heating,
        "tcls_on": on.sum(),
        "bought_kwh": bought,
        "sold_kwh": sold,
        "price_counter": state.price_counter,
        "battery_kwh": battery,
        "deferred_kwh": waiting.sum(),
        "indoor_mean_c": indoor.mean(),
        "indoor_min_c": indoor.min(),
        "indoor_max_c": indoor.max(),
        "cold_degree_hours": jnp.maximum(p.min_c - indoor, 0).mean(),
        "warm_degree_hours": jnp.maximum(indoor - p.max_c, 0).mean(),
        "mass_mean_c": state.devices.mass_c.mean(),
    }


def _serve_loads(state: State, markup: Array, draws: Array, p: Params) -> tuple[State, Array]:
    """Returns the state with this hour's slots filled and the due ones emptied, and the kWh used.

    A slot that survives has its draw rescaled to be uniform again, so it is drawn only once.
    """
    sensitivity, patience = state.devices.sensitivity, state.devices.patience
    base = jnp.array(p.base_load_kwh)[state.time]
    shifted = jnp.where(jnp.arange(HOURS) == state.time, base * markup, state.shifted_kwh)

    def age(hour: Array, slots: Array, amount: Array) -> tuple[Array, Array]:
        """Returns an hour's slots after this one, or those of all hours; and what fell due."""
        waited = state.time - hour
        draw = jnp.where(waited == 0, draws, slots)
        chance = jnp.clip(waited / patience - amount * markup * sensitivity, 0, 1)
        left = jnp.where(draw <= chance, DUE, (draw - chance) / (1 - chance))
        # Without the barrier, XLA works them out again for each use, and copies the slots.
        left = jax.lax.optimization_barrier(jnp.where((draw < 0) | (waited < 0), EMPTY, left))
        return left, jnp.where(left == DUE, amount, 0)

    def at_once() -> tuple[Array, Array]:
        slots, due = age(jnp.arange(HOURS)[:, None], state.slots, shifted[:, None])
        return slots, due.sum(0)

    def by_hours() -> tuple[Array, Array]:
        """Later hours' slots are not visited, which halves a CPU's work in an average step."""

        def visit(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            hour, slots, returned = loop
            row, due = age(hour, slots[hour], shifted[hour])
            return (
                hour + 1,
                jax.lax.dynamic_update_index_in_dim(slots, row, hour, 0),
                returned + due,
            )

        start = (jnp.int32(0), state.slots, jnp.zeros_like(draws))
        return jax.lax.while_loop(lambda x: any_lane(x[0] <= state.time), visit, start)[1:]

    slots, returned = jax.lax.platform_dependent(cpu=by_hours, default=at_once)
    used = jnp.maximum(0, base + sensitivity * (returned - base * markup))
    return state.replace(shifted_kwh=shifted, slots=slots), used.sum()


def _dispatch(houses: Devices, budget: Array, p: Params) -> Array:
    """Returns which heaters run: the coldest houses', until the budget is reached or passed."""
    cut_off = jax.lax.platform_dependent(houses, budget, p, cpu=_by_halving, default=_by_sorting)
    return houses.indoor_c < jnp.clip(cut_off, p.min_c, p.max_c)


def _by_halving(houses: Devices, budget: Array, p: Params) -> Array:
    """Returns a temperature just above the last served house's. A CPU sorts more slowly."""

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        short = jnp.sum(jnp.where(houses.indoor_c < middle, houses.power, 0)) < budget
        return jnp.where(short, middle, low), jnp.where(short, high, middle)

    bounds = (jnp.asarray(p.min_c - 1, float), jnp.asarray(p.max_c + 1, float))
    return jax.lax.fori_loop(0, 24, halve, bounds)[1]  # float32 has 24 bits


def _by_sorting(houses: Devices, budget: Array, p: Params) -> Array:
    indoor_c, power = jax.lax.sort((houses.indoor_c, houses.power), num_keys=1)
    served = jnp.cumsum(power) - power < budget
    return jnp.nextafter(jnp.max(jnp.where(served, indoor_c, -jnp.inf)), jnp.inf)


def _heat(houses: Devices, on: Array, outdoor_c: Array, p: Params) -> Devices:
    indoor, mass = houses.indoor_c, houses.mass_c
    for sub_step in range(p.sub_steps):
        exchange = houses.c_a * (outdoor_c - indoor) + houses.c_m * (mass - indoor)
        new_indoor = indoor + exchange + houses.power * on + houses.q
        new_mass = mass + houses.c_m * (new_indoor - mass)
        taken = (sub_step == 0) | (indoor < p.max_c)
        indoor, mass = select(taken, (new_indoor, new_mass), (indoor, mass))
    return houses.replace(indoor_c=indoor, mass_c=mass)


def _balance(
    battery: Array, net: Array, charge: Array, discharge: Array, p: Params
) -> tuple[Array, Array, Array]:
    """Returns the battery's new content, and the kWh bought and sold to cover `net`."""
    surplus, deficit = jnp.maximum(net, 0), jnp.maximum(-net, 0)
    charging = (charge == 1) & (battery < p.capacity_kwh)
    filled = battery + charging * p.efficiency * jnp.minimum(surplus, p.rate_kwh)
    overflow = filled - p.capacity_kwh + jnp.maximum(0, surplus - p.rate_kwh)
    sold = jnp.where(charging, jnp.maximum(0, overflow), surplus)
    drawn = discharge * jnp.minimum(jnp.minimum(deficit, battery), p.rate_kwh)
    return jnp.minimum(filled, p.capacity_kwh) - drawn, deficit - p.efficiency * drawn, sold
