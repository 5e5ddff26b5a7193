"""The operator's network under `accounts`: it learns what stored energy is worth."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import Batch, Context, Stage, setting
from jaxrl.distributions import Categorical
from jaxrl.envs.files.series import HOURS
from jaxrl.envs.microgrid.model import NUM_ACTIONS
from jaxrl.envs.microgrid.observation import in_units, names
from jaxrl.experiments.microgrid.lumped import Lumped
from jaxrl.networks import ActorCritic, Output
from jaxrl.networks.layers import dense
from jaxrl.stages.protocol import Memory, Metrics

__all__: list[str] = []


class Priced(ActorCritic):
    """Prefers the action whose hour pays most, with the stores at prices that the actor gives."""

    grid: Any = struct.field(default=None, kw_only=True, metadata={"setting": False})
    sharpness: float = setting(3.0, 0, kw_only=True, help="the first logits for a cent a load")
    reach: float = setting(0.3, 0, kw_only=True, help="x")

    @nn.compact
    def __call__(self, carry: Any, obs: Array, first: Array, train: bool = False) -> Any:
        grid, p = self.grid, self.grid.p
        seen = in_units(obs.reshape(first.size, -1), p, grid.loads)
        usual, after = grid.usual_cents(seen), grid.outcomes(seen)
        inputs = _inputs(grid, seen, usual).reshape(*first.shape, -1)
        carry, out = super().__call__(carry, inputs, first, train)

        learned = self.reach * dense(8, 0.01, "prices")(out.features).reshape(first.size, -1).T
        stored = (after.battery_kwh - seen["battery"]) / grid.loads
        spared = (seen["deferred"] - after.deferred_kwh) / grid.loads
        warmed = (after.indoor_c - seen["indoor"]) * grid.kwh_per_c / grid.loads
        cents = (
            (after.cents + after.markup * (0.5 + learned[0])) / grid.loads
            + stored * usual * (0.9 + learned[1] - stored * (0.03 + learned[2] / 3))
            + spared * (usual * (1 + learned[3] - spared * (0.1 + learned[4])) - p.price_cents)
            + warmed * (usual * (0.8 + learned[5] - warmed * learned[6]) - p.heating_cents)
        )
        cents = jnp.where(after.room < 0, -100, cents - cents.max((0, 1, 2)))
        logits = (self.sharpness * jnp.exp(learned[7]) * cents).reshape(NUM_ACTIONS, -1)
        logits = logits.T.reshape(out.dist.logits.shape) + out.dist.logits
        return carry, Output(Categorical(logits), out.value, out.features)


def _inputs(grid: Lumped, seen: dict[str, Array], usual: Array) -> Array:
    """Returns numbers near 1, with the prices against the last day's."""
    p, angle = grid.p, 2 * jnp.pi * seen["hour"] / HOURS
    prices = [x for x in names(p) if x.endswith(("buy", "sell"))]
    winds = [x for x in names(p) if x.endswith("wind")]
    return jnp.stack(
        [
            *(wave(k * angle) for wave in (jnp.cos, jnp.sin) for k in (1, 2)),
            *(jnp.arcsinh(3 * (seen[x] / usual - 0.9)) for x in prices),
            *(jnp.arcsinh((seen[x] - seen["base_load"]) / grid.loads * 2) for x in winds),
            jnp.log(usual / 5),
            seen["hour"] / 12 - 1,
            seen["base_load"] / grid.loads * 2 - 1,
            seen["counter"] / p.max_counter,
            2 * seen["battery"] / jnp.maximum(seen["capacity"], 1e-9) - 1,
            seen["deferred"] / grid.loads,
            (seen["indoor"] - p.min_c) / (p.max_c - p.min_c) * 3 - 1,
            seen["outdoor"] / 10 - 1,
            jnp.arcsinh(seen["overpaid"] / grid.loads / 5),
            2 * jnp.exp(-seen["left"] / HOURS),
        ],
        -1,
    )


class Shaped(Stage):
    """Adds to each reward the change in what the stores are worth, which cancels over an episode."""

    grid: Any = struct.field(pytree_node=False, metadata={"setting": False})
    weight: float = setting(1.0, 0, help="x")

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        grid, p = self.grid, self.grid.p

        def worth(obs: Array) -> Array:
            seen = in_units(obs, p, grid.loads)
            usual = grid.usual_cents(seen)
            warm = (seen["indoor"] - grid.floor_c) * grid.kwh_per_c
            return (
                seen["battery"] * usual * 0.9
                + seen["deferred"] * (p.price_cents - usual)
                + warm * (0.8 * usual - p.heating_cents)
                + 0.5 * jnp.abs(seen["overpaid"])
            )

        change = jnp.where(batch.terminated, 0, worth(batch.next_obs)) - worth(batch.obs)
        return (), batch.replace(reward=batch.reward + self.weight * change / p.reward_cents), {}
