"""The baselines of a grid with `accounts`: a hand-written rule, and model-predictive control."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.envs.microgrid.model import ACTION_SHAPE, MARKET_TIER
from jaxrl.envs.microgrid.observation import in_units
from jaxrl.envs.series import HOURS
from jaxrl.experiments.microgrid.lumped import LEVELS, Hours, Lumped
from jaxrl.experiments.microgrid.stores import Stores
from jaxrl.types import Carry, Policy

PAST_DAYS, HORIZON, HEAT_HORIZON = 14, 24, 72


class Rule(struct.PyTreeNode):
    """Uses and stores energy when it is cheap against the last day's, and spares it when dear.

    An hour's price is what a kWh sells for while there is a surplus, and else what it costs. The
    thresholds are its ratios to the last day's mean of the two, and were tuned on training days.
    """

    grid: Lumped
    fill: float = 0.65  # below this the battery charges, from the grid if need be
    store: float = 0.95  # below this it takes up a surplus
    cover: float = 1.125  # above this it covers a deficit
    empty: float = 1.4  # above this ratio of the selling price it is sold
    preheat: float = 0.825  # below this the houses get all they can, while it is cold
    cold_c: float = 12.0
    lure: float = 0.8  # below this loads pay a tier less
    deter: float = 1.275  # above this a tier more
    ration: float = 3.4  # above this two more
    owing: float = 0.05  # how far those three rise for each cent that a load has overpaid

    def factors(self) -> dict[str, float]:
        """Returns the constants to fit to another site, and the step of each."""
        ratios = "fill", "store", "cover", "empty", "preheat", "lure", "deter"
        return dict.fromkeys(ratios, 1.1) | {"cold_c": 1.25, "ration": 1.4, "owing": 2}

    def __call__(self, day: Array, episodes: int) -> tuple[Policy, Carry]:
        def policy(key: Array, time: Array, obs: Array, first: Array) -> tuple:
            p, seen = self.grid.p, in_units(obs, self.grid.p, self.grid.loads)
            buy, sell = seen["buy"] + p.import_cents, seen["sell"] + p.export_cents
            usual, surplus = self.grid.usual_cents(seen), seen["wind"] > seen["base_load"]
            ratio = jnp.where(surplus, sell, buy) / usual

            level = (LEVELS - 1) * ((ratio < self.preheat) & (seen["outdoor"] < self.cold_c))
            felt = ratio - self.owing * seen["overpaid"] / self.grid.loads
            dearer = sum(1 * (felt > x) for x in (self.deter, self.ration))
            tier = MARKET_TIER + dearer - (felt < self.lure)
            follows = jnp.where(surplus, ratio < self.store, ratio > self.cover)
            fills, empties = buy < self.fill * usual, sell > self.empty * usual
            flags = empties | (follows & ~fills), fills | (follows & ~empties)
            parts = [level, tier, *(x.astype(int) for x in flags)]
            action = jnp.ravel_multi_index(parts, ACTION_SHAPE, mode="clip")
            return time + 1, action, *jnp.zeros((2, episodes))

        return policy, jnp.zeros(episodes, int)


class Forecast(struct.PyTreeNode):
    """The usual course of a day, plus today's departure from it, which fades."""

    memory: float  # the weight of a day in that course, against the next one's
    daily: float  # a factor on the course's swing
    slow: float  # the share of the last day's mean departure that an hour keeps
    fast: float  # and that of the rest of this hour's

    def __call__(self, past: Array, known: Array) -> Array:
        """Returns the hours from now on, given `[days ago, hours ago]`, this hour being first."""
        weights = known * self.memory ** jnp.arange(PAST_DAYS)[:, None] + 1e-9
        course = jnp.average(past, 0, weights)
        course = course.mean() + self.daily * (course - course.mean())
        departure, ahead = past[0] - course, jnp.arange(HEAT_HORIZON)
        level = departure.mean()
        fading = level * self.slow**ahead + (departure[0] - level) * self.fast**ahead
        return course[-ahead % HOURS] + fading


class MPC(struct.PyTreeNode):
    """Each hour it forecasts from the last two weeks, plans the next day, and takes one action.

    The forecasts were tuned for profit on training days. The least error earned less.
    """

    stores: Stores
    wind: Forecast = Forecast(0.85, 0.5, 0.98, 0.9)
    smooth: Forecast = Forecast(0.9, 1.0, 0.99, 0.97)  # the temperature and the loads
    sun: Forecast = Forecast(0.8, 1.0, 0.7, 0.7)
    spread: Forecast = Forecast(0.85, 1.35, 0.82, 0.5)  # of the buying price over the selling one
    sell: Forecast = Forecast(0.85, 1.0, 0.82, 0.7)

    def factors(self) -> dict[str, float]:
        """Returns the constants to fit to another site, and the step of each."""
        found = {"stores.kept": 1.4, "stores.reserve": 3, "wind.fast": 2, "spread.daily": 1.4}
        sunny = self.stores.grid.p.series.solar_kwh is not None
        return found | {"sell.slow": 3, "sell.fast": 3} | ({"sun.fast": 3} if sunny else {})

    def __call__(self, day: Array, episodes: int) -> tuple[Policy, Carry]:
        def policy(key: Array, time: Array, obs: Array, first: Array) -> tuple:
            left = in_units(obs[0], self.stores.grid.p, self.stores.grid.loads)["left"]
            now = HOURS * day + time[0]
            before = self.stores.grid.hours(now - HOURS, HOURS)
            tables = self.stores.tables(before, self.expect(now), left, HORIZON)
            action = self.stores.worth(jax.tree.map(lambda x: x[0], tables), obs).argmax(0)
            return time + 1, action, *jnp.zeros((2, episodes))

        return policy, jnp.zeros(episodes, int)

    def expect(self, now: Array) -> Hours:
        """Returns the hours from the series' hour `now` on, as they look from it."""
        count, ahead = PAST_DAYS * HOURS, jnp.arange(HEAT_HORIZON)
        past = self.stores.grid.hours(now + 1 - count, count)
        past = jax.tree.map(lambda x: x[::-1].reshape(PAST_DAYS, HOURS), past)
        known = (jnp.arange(count) <= now).reshape(PAST_DAYS, HOURS)
        sell = self.sell(past.sell, known)
        spread = self.spread(past.buy - past.sell, known)
        sun = jnp.zeros_like(past.supply_kwh)
        if (solar := self.stores.grid.p.series.solar_kwh) is not None:
            sun = solar.ravel()[jnp.maximum(now - jnp.arange(count), 0)].reshape(sun.shape)
        supplies = self.wind(past.supply_kwh - sun, known), self.sun(sun, known)
        return Hours(
            supply_kwh=jnp.maximum(0, jnp.stack(supplies)).sum(0),
            outdoor_c=self.smooth(past.outdoor_c, known),
            buy=sell + jnp.maximum(spread, jnp.minimum(0, spread[0])),
            sell=sell,
            base_kwh=jnp.maximum(0, self.smooth(past.base_kwh, known)),
            hour=(now + ahead) % HOURS,
        )
