"""The operator under `accounts`: it knows about what an hour pays, and learns to price stores."""

from typing import cast

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import Batch, Context, Stage
from jaxrl.distributions import Categorical
from jaxrl.envs.microgrid.model import NUM_ACTIONS
from jaxrl.envs.microgrid.observation import in_units
from jaxrl.envs.series import HOURS
from jaxrl.experiments.microgrid.lumped import Lumped
from jaxrl.networks import ActorCritic, Output
from jaxrl.networks.mlp import dense
from jaxrl.types import Carry, Memory, Metrics

# Where learning starts: the shares of the usual price that a kWh is worth, in each store.
STORED, WARM = 0.9, 0.8
KEPT = 0.5  # the share of a markup that is not refunded
SHARPNESS = 3.0  # logits for each cent a load


class Priced(ActorCritic):
    """Adds to each logit what its action pays in the lumped grid, at the actor's prices."""

    grid: Lumped = struct.field(default=None, kw_only=True, metadata={"setting": False})

    @nn.compact
    def __call__(  # type: ignore[override]
        self, carry: Carry, obs: Array, first: Array, train: bool = False
    ) -> tuple[Carry, Output]:
        grid, p = self.grid, self.grid.p
        seen = in_units(obs.reshape(first.size, -1), p, grid.loads)
        usual, after = grid.usual_cents(seen), grid.outcomes(seen)
        inputs = _inputs(grid, seen, usual).reshape(*first.shape, -1)
        carry, out = super().__call__(carry, inputs, first, train)

        # A store's price has a level, and falls as more is put in.
        learned = 0.3 * dense(8, 0.01, "prices")(out.features).reshape(first.size, -1).T
        stored = (after.battery_kwh - seen["battery"]) / grid.loads
        spared = (seen["deferred"] - after.deferred_kwh) / grid.loads
        warmed = (after.indoor_c - seen["indoor"]) * grid.kwh_per_c / grid.loads
        cents = (
            (after.cents + after.markup * (KEPT + learned[0])) / grid.loads
            + stored * usual * (STORED + learned[1] - stored * (0.03 + learned[2] / 3))
            + spared * (usual * (1 + learned[3] - spared * (0.1 + learned[4])) - p.price_cents)
            + warmed * (usual * (WARM + learned[5] - warmed * learned[6]) - p.heating_cents)
        )
        cents = jnp.where(after.room < 0, -1e4, cents - cents.max((0, 1, 2)))
        logits = (SHARPNESS * jnp.exp(learned[7]) * cents).reshape(NUM_ACTIONS, -1)
        logits = logits.T.reshape(*first.shape, -1) + cast(Categorical, out.dist).logits
        return carry, Output(Categorical(logits), out.value, out.features)


class Shaped(Stage):
    """Adds to each reward the change in the stores' rough worth. It cancels over an episode."""

    grid: Lumped = struct.field(pytree_node=False, metadata={"setting": False})

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        grid, p = self.grid, self.grid.p

        def worth(obs: Array) -> Array:
            seen = in_units(obs, p, grid.loads)
            usual, warm = grid.usual_cents(seen), (seen["indoor"] - grid.floor_c) * grid.kwh_per_c
            return (
                seen["battery"] * usual * STORED
                + seen["deferred"] * (p.price_cents - usual)
                + warm * (WARM * usual - p.heating_cents)
                + KEPT * jnp.abs(seen["overpaid"])
            )

        change = jnp.where(batch.terminated, 0, worth(batch.next_obs)) - worth(batch.obs)
        info = batch.info | {"unshaped": batch.reward}
        return (), batch.replace(reward=batch.reward + change / p.reward_cents, info=info), {}


def _inputs(grid: Lumped, seen: dict[str, Array], usual: Array) -> Array:
    """Returns numbers near 1. With more or finer ones, it learns the training weeks by heart."""
    p, angle = grid.p, 2 * jnp.pi * seen["hour"] / HOURS
    prices = "buy", "sell", "last_sell", "mean_sell", "ahead_sell"
    return jnp.stack(
        [
            *(wave(k * angle) for wave in (jnp.cos, jnp.sin) for k in (1, 2)),
            *(jnp.arcsinh(3 * (seen[x] / usual - 0.9)) for x in prices),
            *(
                jnp.arcsinh(2 * seen[x] / grid.loads - 1)
                for x in ("wind", "last_wind", "mean_wind")
            ),
            jnp.log(usual / 5),
            seen["hour"] / 12 - 1,
            seen["base_load"] / grid.loads * 2 - 1,
            seen["counter"] / p.max_counter,
            2 * seen["battery"] / jnp.maximum(seen["capacity"], 1e-9) - 1,
            seen["deferred"] / grid.loads,
            (seen["indoor"] - p.min_c) / (p.max_c - p.min_c) * 3 - 1,
            jnp.tanh((seen["outdoor"] - 14) / 3),
            jnp.arcsinh(seen["overpaid"] / grid.loads / 5),
            2 * jnp.exp(-seen["left"] / HOURS),
        ],
        -1,
    )
