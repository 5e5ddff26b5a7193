"""What the lumped grid's stores are worth over given hours, by dynamic programming.

The loads, the battery and the price counter share one table, and the houses have another.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.envs.microgrid.model import MARKET_TIER, NUM_ACTIONS, settle
from jaxrl.envs.microgrid.observation import in_units
from jaxrl.envs.series import HOURS
from jaxrl.experiments.microgrid.lumped import LEVELS, MODES, TIERS, Hours, Lumped

DEFERRED, CHARGES, ROOMS, WARMTHS = 9, 5, 12, 7  # the points of the tables


class Stores(struct.PyTreeNode):
    """The constants were tuned on training days."""

    grid: Lumped
    kept: float = 0.35  # the share of a markup that is not refunded, while nothing is overpaid
    owing: float = 0.2  # its fall for each cent that a load has overpaid, for each hour left
    reserve: float = 0.015  # cents for holding a kWh through an hour, against a spike

    def tables(self, before: Hours, hours: Hours, left: Array, horizon: int) -> tuple[Array, Array]:
        """Returns the cents still to earn after each of the hours, of which `left` count.

        The first table, `[horizon, DEFERRED, CHARGES, ROOMS]`, ends with a settlement. The 24
        hours `before` count in its prices, if they are of its last day.
        """
        grid, p, counts = self.grid, self.grid.p, jnp.arange(len(hours.hour)) < left
        mode, tier, deferred, battery = jnp.ix_(
            jnp.arange(MODES),
            jnp.arange(TIERS),
            self._most_deferred() * jnp.linspace(-1, 1, DEFERRED),
            p.capacity_kwh * jnp.linspace(0, 1, CHARGES),
        )
        room, indoor_c = np.arange(ROOMS) - (tier[0, ..., None] - MARKET_TIER), self._warmths()

        def earlier(table: Array, step: tuple[Hours, Array]) -> tuple[Array, Array]:
            now, counts = step
            load, markup, waiting = grid.serve(now, deferred, tier)
            heating, _ = grid.heat(now, grid.floor_c, 0, load)
            cents, after = grid.trade(now, battery, load, heating, mode)
            cents += self.kept * markup + self.reserve * jnp.minimum(after, 2 * now.base_kwh)
            best = (cents[..., None] + self._look_up(table, waiting, after)).max(0)
            best = jnp.take_along_axis(best, self._row(now.hour, room), -1)
            return jnp.where(counts, jnp.where(room < 0, -jnp.inf, best).max(0), table), table

        def earlier_warmth(table: Array, step: tuple[Hours, Array]) -> tuple[Array, Array]:
            now, counts = step
            heating, after = grid.heat(now, indoor_c, jnp.arange(LEVELS)[:, None], now.base_kwh)
            cents, _ = grid.trade(now, 0.0, now.base_kwh, heating, 0)
            cents += jnp.interp(after, indoor_c, table)
            return jnp.where(counts, cents.max(0), table), table

        near = jax.tree.map(lambda x: x[:horizon], (hours, counts))
        both = (jnp.r_[before.buy, hours.buy], jnp.r_[before.sell, hours.sell])
        last_day = jnp.minimum(left, horizon).astype(int) + jnp.arange(HOURS)
        buy, sell = (x[last_day].mean() for x in both)
        last = settle(battery, deferred, buy, sell, p)[0, 0, ..., None].repeat(ROOMS, -1)
        return (
            jax.lax.scan(earlier, last, near, reverse=True)[1],
            jax.lax.scan(earlier_warmth, jnp.zeros(WARMTHS), (hours, counts), reverse=True)[1],
        )

    def worth(self, tables: tuple[Array, Array], obs: Array) -> Array:
        """Returns the cents that each action leads to, `[80, B]`, by the tables after its hour."""
        seen = in_units(obs, self.grid.p, self.grid.loads)
        after = self.grid.outcomes(seen)
        owed = seen["overpaid"] / self.grid.loads / seen["left"]
        later = self._look_up(tables[0], after.deferred_kwh, after.battery_kwh)
        rows = self._row(seen["hour"], after.room)[..., None]
        cents = (
            after.cents
            + after.markup * jnp.clip(self.kept - self.owing * owed, 0, 1)
            + self.reserve * jnp.minimum(after.battery_kwh, 2 * seen["base_load"])
            + jnp.take_along_axis(later, rows, -1)[..., 0]
            + jnp.interp(after.indoor_c, self._warmths(), tables[1])
        )
        return jnp.where(after.room < 0, -jnp.inf, cents).reshape(NUM_ACTIONS, -1)

    def _row(self, hour: Array, room: Array | np.ndarray) -> Array:
        """Returns the table's index for the `room` that an hour leaves. Midnight renews it."""
        return jnp.clip(jnp.where(hour == HOURS - 1, self.grid.p.max_counter, room), 0, ROOMS - 1)

    def _look_up(self, table: Array, deferred: Array, battery: Array) -> Array:
        """Interpolates, and past the table's edges extrapolates: `[..., ROOMS]`."""

        def cell(share: Array, points: int) -> tuple[Array, Array]:
            low = jnp.clip(jnp.floor(share * (points - 1)), 0, points - 2)
            return low.astype(int), (share * (points - 1) - low)[..., None]

        i, x = cell((deferred / self._most_deferred() + 1) / 2, DEFERRED)
        j, y = cell(battery / jnp.maximum(self.grid.p.capacity_kwh, 1e-9), CHARGES)
        flat, corner = table.reshape(-1, ROOMS), i * CHARGES + j
        low, high = ((1 - y) * flat[k] + y * flat[k + 1] for k in (corner, corner + CHARGES))
        return (1 - x) * low + x * high

    def _most_deferred(self) -> float:
        """Returns four hours of the loads' usual kWh."""
        return 4 * self.grid.loads * sum(self.grid.p.base_load_kwh) / HOURS + 1e-3

    def _warmths(self) -> Array:
        return jnp.linspace(self.grid.floor_c, self.grid.p.max_c, WARMTHS)
