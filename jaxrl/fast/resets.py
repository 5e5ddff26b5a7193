"""gymnax's `step` in two parts, so that a rollout's resets are all drawn before it begins.

That `step` resets every environment at every step, and keeps the result where an episode has
ended. A reset depends on nothing but its key, so those of all steps can be one batch. The numbers
are the same.
"""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.types import EnvParams, EnvState, Obs

if TYPE_CHECKING:  # importing gymnax would start JAX's backend
    from gymnax.environments.environment import Environment

Drawn = tuple[Array, tuple[Obs, EnvState]]  # a step's key, and the reset that may follow it
SPARE = 64  # numbers by which a state may be larger than its observation


def suit(env: object, params: EnvParams, states: EnvState, obs: Obs) -> bool:
    """Returns whether `step` is gymnax's own, and the resets take no more room than the rollout."""
    own = (
        getattr(getattr(env, "step", None), "__module__", None) == "gymnax.environments.environment"
    )
    size, room = (sum(map(jnp.size, jax.tree.leaves(x))) for x in (states, obs))
    return own and params is not None and size <= room + SPARE * len(jax.tree.leaves(obs)[0])


@partial(jax.jit, static_argnums=0)
def draw(env: "Environment", params: EnvParams, key: Array) -> Drawn:
    """Returns what `step` takes in place of a key."""
    step_key, reset_key = jax.random.split(key)
    return step_key, env.reset_env(reset_key, params)


@partial(jax.jit, static_argnums=0)  # as gymnax's is, so that `params` arrive as JAX arrays
def step(
    env: "Environment", params: EnvParams, drawn: Drawn, state: EnvState, action: Array
) -> tuple:
    """Returns what `env.step` does."""
    key, fresh = drawn
    final, state, reward, terminated, info = env.step_env(key, state, action, params)
    truncated = env.is_truncated(state, params)
    done = jnp.logical_or(terminated, truncated)
    obs, state = jax.tree.map(lambda *x: jax.lax.select(done, *x), fresh, (final, state))
    ending = {"terminated": terminated, "truncated": truncated, "final_observation": final}
    return obs, state, reward, terminated, truncated, {**info, **ending}
