"""A microgrid, after Nakabi and Toivanen (2021, doi:10.1016/j.segan.2020.100413).

An operator with a wind farm, a battery and a grid link serves heated houses (thermostatically
controlled loads, TCLs) and loads that respond to its price. A step is one hour. Energy is in kWh,
and prices in euro cents per kWh. docs/studies/microgrid_model.md gives the equations.
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxrl.envs.microgrid import houses, loads
from jaxrl.envs.microgrid.params import Params
from jaxrl.envs.microgrid.state import State, clock, end
from jaxrl.envs.series import HOURS

ACTION_SHAPE = (4, 5, 2, 2)  # heating level, price tier, discharge, charge
NUM_ACTIONS = math.prod(ACTION_SHAPE)
MARKET_TIER = 2
PARTS = ("tariffs", "heating", "generation", "exports", "imports", "settlement")  # of a reward


def advance(state: State, action: Array, draws: Array, p: Params) -> tuple[State, dict[str, Array]]:
    """Returns the state after an hour, and its reward and flows. `draws` are uniform, `[M]`."""
    level, tier, discharge, charge = jnp.unravel_index(action, ACTION_SHAPE)
    day, hour = clock(state, state.time)
    wind, outdoor, buy, sell = p.series.values[day, hour]
    supply = p.series.supply_kwh(day, hour)

    counter = state.price_counter + jnp.int32(tier) - MARKET_TIER
    tier = jnp.where(counter > p.max_counter, MARKET_TIER, tier)
    counter = jnp.minimum(counter, p.max_counter)
    state, load = loads.serve(state, tier - MARKET_TIER, draws, p)

    share = level / (ACTION_SHAPE[0] - 1)
    budget = jnp.maximum(0, jnp.minimum(share * len(state.devices.power) * p.power, supply - load))
    on = houses.dispatch(state.devices, budget, p)
    heating = jnp.sum(on * state.devices.power)

    balance = trade if p.accounts else _balance
    battery, bought, sold = balance(
        state.battery_kwh, supply - load - heating, charge, discharge, p
    )
    state = state.replace(
        time=state.time + 1,
        devices=houses.heat(state.devices, on, outdoor, p),
        battery_kwh=battery,
        price_counter=counter if state.end is None else jnp.where(hour == HOURS - 1, 0, counter),
    )
    markup = p.tier_cents * (tier - MARKET_TIER)
    cents = {
        "tariffs": load * (p.price_cents + markup),
        "heating": heating * p.heating_cents,
        "generation": -wind * p.wind_cents,
        "exports": sold * (sell + p.export_cents),
        "imports": -bought * (buy + p.import_cents),
    }
    if p.series.solar_kwh is not None:
        cents["generation"] -= p.series.solar_kwh[day, hour] * p.solar_cents
    deferred = loads.deferred_kwh(state)
    if p.accounts:
        # Refunds are set aside hour by hour, and add up to what is overpaid in the end.
        overpaid = state.overpaid_cents + load * markup
        cents["tariffs"] -= jnp.maximum(overpaid, 0) - jnp.maximum(state.overpaid_cents, 0)
        state = state.replace(overpaid_cents=overpaid)
        mean_buy, mean_sell = p.series.values[day, :, 2:].mean(0)
        worth = settle(battery, deferred, mean_buy, mean_sell, p)
        cents["settlement"] = jnp.where(state.time == end(state), worth, 0)

    indoor = state.devices.indoor_c
    return state, {
        "day": day,
        "hour": hour,
        "reward": sum(cents.values()) / p.reward_cents,
        **{name: cents.get(name, jnp.zeros(())) / p.reward_cents for name in PARTS},
        "tier": tier,
        "wind_kwh": wind,
        "solar_kwh": supply - wind,
        "load_kwh": load,
        "budget_kwh": budget,
        "tcl_kwh": heating,
        "tcls_on": on.sum(),
        "bought_kwh": bought,
        "sold_kwh": sold,
        "price_counter": state.price_counter,
        "battery_kwh": battery,
        "deferred_kwh": deferred,
        "indoor_mean_c": indoor.mean(),
        "indoor_min_c": indoor.min(),
        "indoor_max_c": indoor.max(),
        "cold_degree_hours": jnp.maximum(p.min_c - indoor, 0).mean(),
        "warm_degree_hours": jnp.maximum(indoor - p.max_c, 0).mean(),
        "mass_mean_c": state.devices.mass_c.mean(),
    }


def trade(
    battery: Array, net: Array, charge: Array, discharge: Array, p: Params
) -> tuple[Array, Array, Array]:
    """Returns the battery's new content, and the kWh bought and sold, under `accounts`.

    One flag alone moves all that the battery can. With both it takes up the surplus `net`.
    """
    efficiency = jnp.maximum(p.efficiency, 1e-9)
    wanted = jnp.where(charge * discharge, net, (charge - discharge) * p.rate_kwh)
    room = jnp.minimum(p.rate_kwh, (p.capacity_kwh - battery) / efficiency)
    taken = jnp.clip(wanted, -jnp.minimum(p.rate_kwh, battery * efficiency), room)
    battery += jnp.where(taken > 0, taken * efficiency, taken / efficiency)
    left = net - taken
    return jnp.clip(battery, 0, p.capacity_kwh), jnp.maximum(-left, 0), jnp.maximum(left, 0)


def settle(battery: Array, deferred: Array, buy: Array, sell: Array, p: Params) -> Array:
    """Returns the cents for serving what is deferred at the market price, and selling the rest."""
    left = battery * p.efficiency - deferred
    price = jnp.where(left > 0, sell + p.export_cents, buy + p.import_cents)
    return deferred * p.price_cents + left * price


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
