"""An hour of a simpler grid, for controllers that look ahead.

All loads count as one, which has put off some kWh, and all houses as one, with one temperature.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from scipy.special import ndtri

from jaxrl.envs.microgrid import Params, loads, model
from jaxrl.envs.microgrid.model import ACTION_SHAPE, MARKET_TIER
from jaxrl.envs.series import HOURS

LEVELS, TIERS, MODES = *ACTION_SHAPE[:2], 4  # a mode is the battery's two flags
_NORMAL = ndtri((np.arange(32) + 0.5) / 32)


class Hours(NamedTuple):
    """What some hours bring, or are expected to. `base_kwh` is that of all loads."""

    supply_kwh: Array
    outdoor_c: Array
    buy: Array
    sell: Array
    base_kwh: Array
    hour: Array  # of the day


class Outcome(NamedTuple):
    """An hour's cents at the market tier, what its markup adds, and the stores after it."""

    cents: Array
    markup: Array
    battery_kwh: Array
    deferred_kwh: Array
    indoor_c: Array
    room: Array  # the tiers left below `max_counter`; negative if the grid would refuse the tier


class Lumped(struct.PyTreeNode):
    """The grid's sizes and constants. Its own two were tuned on training days."""

    houses: int = struct.field(pytree_node=False)
    loads: int = struct.field(pytree_node=False)
    p: Params
    returning: float = 0.4  # the share of what is put off that falls due in an hour
    urging: float = 0.6  # what a tier against it adds to that share, for each kWh of a load's base

    def hours(self, first: Array, count: int) -> Hours:
        """Returns `count` hours of the series from its hour `first`. Its ends repeat."""
        time = jnp.clip(first + jnp.arange(count), 0, HOURS * self.p.series.days - 1)
        day, hour = jnp.divmod(time, HOURS)
        _, outdoor, buy, sell = self.p.series.values[day, hour].T
        base = loads.base_kwh(self.p, day, hour, self.loads) * self.loads
        return Hours(self.p.series.supply_kwh(day, hour), outdoor, buy, sell, base, hour)

    def outcomes(self, seen: dict[str, Array]) -> Outcome:
        """Returns what each action leads to, `[LEVELS, TIERS, MODES, B]` or a part of that."""
        p = self.p.replace(capacity_kwh=seen["capacity"], rate_kwh=seen["rate"])
        now = Hours(*(seen[x] for x in ("wind", "outdoor", "buy", "sell", "base_load", "hour")))
        level, tier, mode, _ = np.ix_(range(LEVELS), range(TIERS), range(MODES), [0])
        load, markup, deferred = self.serve(now, seen["deferred"], tier)
        heating, indoor = self.heat(now, seen["indoor"], level, load)
        cents, battery = self.replace(p=p).trade(now, seen["battery"], load, heating, mode)
        room = p.max_counter - seen["counter"] - (tier - MARKET_TIER)
        return Outcome(cents, markup, battery, deferred, indoor, room)

    def serve(
        self, now: Hours, deferred: Array, tier: Array | np.ndarray
    ) -> tuple[Array, Array, Array]:
        """Returns the load, the cents that its markup adds, and then what is deferred."""
        p, steps = self.p, tier - MARKET_TIER
        sensitivity = jnp.maximum(0, p.sensitivity + p.sensitivity_std * _NORMAL)
        moved = jnp.minimum(steps[..., None] * sensitivity, 1).mean(-1)
        against = -jnp.sign(deferred) * steps * now.base_kwh / self.loads
        due = deferred * jnp.clip(self.returning + self.urging * against, 0, 1)
        load = jnp.maximum(0, now.base_kwh * (1 - moved) + due)
        return load, load * p.tier_cents * steps, deferred + now.base_kwh - load

    def heat(
        self, now: Hours, indoor_c: Array, level: Array | np.ndarray | int, load: Array
    ) -> tuple[Array, Array]:
        """Returns the kWh that the houses take, and then their temperature."""
        p, full = self.p, self.houses * self.p.power
        cooled = indoor_c + self.houses * p.c_a * (now.outdoor_c - indoor_c) / self.kwh_per_c
        budget = jnp.minimum(level / (LEVELS - 1) * full, now.supply_kwh - load)
        least, most = ((x - cooled) * self.kwh_per_c for x in (self.floor_c, p.max_c))
        heating = jnp.clip(jnp.clip(budget, least, most), 0, full)
        return heating, cooled + heating / self.kwh_per_c

    def trade(
        self, now: Hours, battery: Any, load: Array, heating: Array, mode: Any
    ) -> tuple[Array, Array]:
        """Returns the hour's cents at the market tier, and then the battery's content."""
        p, net = self.p, now.supply_kwh - load - heating
        battery, bought, sold = model.trade(battery, net, mode % 2, mode // 2, p)
        cents = load * p.price_cents + heating * p.heating_cents
        earned, paid = sold * (now.sell + p.export_cents), bought * (now.buy + p.import_cents)
        return cents + earned - paid, battery

    def usual_cents(self, seen: dict[str, Array]) -> Array:
        """Returns the last day's mean of what a kWh cost and what it sold for."""
        both = seen["mean_buy"] + self.p.import_cents + seen["mean_sell"] + self.p.export_cents
        return jnp.maximum(both / 2, 0.1)

    @property
    def kwh_per_c(self) -> float:
        """What it takes to warm all houses, air and mass together."""
        return self.houses * (2 - self.p.c_m)

    @property
    def floor_c(self) -> Array:
        """The mean temperature at which the thermostats keep the houses."""
        p = self.p
        return jnp.minimum(p.min_c + self.houses * p.power / self.kwh_per_c / 2, p.max_c - 1e-3)
