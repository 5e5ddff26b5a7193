"""What all adapters share: the time limit, the reset, and the final observation."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl.environment import Transition
from jaxrl.errors import InputError
from jaxrl.settings import setting
from jaxrl.types import EnvParams, EnvState, Info, Obs, Tree
from jaxrl.utils import any_in_vmap, is_key, select

NO_LIMIT = 2**31 - 1
GROUP = 32  # at most this many environments share one expensive reset at a time

Advanced = tuple[Obs, EnvState, Array, Array, Info]  # with the reward, and `terminated`


class Limit(struct.PyTreeNode):
    max_steps_in_episode: int = setting(NO_LIMIT, 1, help="the time limit")


class Running(struct.PyTreeNode):
    """An episode that is under way."""

    inner: EnvState  # the suite's own state
    time: Array


class Adapter:
    """A subclass gives `begin` and `advance`, which know nothing of resets, and the spaces."""

    default_params: EnvParams
    expensive_reset = False  # if so, a rollout resets only the environments that need it

    def begin(self, key: Array, params: EnvParams) -> tuple[Obs, EnvState]:
        """Returns the first observation, and the suite's state."""
        raise NotImplementedError

    def advance(self, key: Array, state: Running, action: Array, params: EnvParams) -> Advanced:
        """Makes one of the suite's steps. A time limit is no termination."""
        raise NotImplementedError

    def limit(self, params: EnvParams) -> int | Array:
        return params.max_steps_in_episode

    def reset(self, key: Array, params: EnvParams = None) -> tuple[Obs, Running]:
        """Returns the first observation and the state."""
        return self._reset(key, self.default_params if params is None else params)

    def step(
        self, key: Array, state: Running, action: Array, params: EnvParams = None
    ) -> Transition:
        """Returns `obs, state, reward, terminated, truncated, info`, having reset if it ended."""
        params = self.default_params if params is None else params
        reset_key, going, *rest = self._move(key, state, action, params)
        return *select(rest[1] | rest[2], self._reset(reset_key, params), going), *rest

    def step_batch(
        self, keys: Array, states: Running, actions: Array, params: EnvParams
    ) -> Transition:
        """Returns what a `vmap` of `step` does, number for number."""
        if not self.expensive_reset or type(self).step is not Adapter.step:
            return jax.vmap(self.step, (0, 0, 0, None))(keys, states, actions, params)
        moved = jax.vmap(self._move, (0, 0, 0, None))(keys, states, actions, params)
        reset_keys, going, *rest = moved
        reset = jax.vmap(partial(self._reset, params=params))
        return *_reset_where(rest[1] | rest[2], reset, reset_keys, going), *rest

    @partial(jax.jit, static_argnums=0)  # so that each is traced once
    def _reset(self, key: Array, params: EnvParams) -> tuple[Obs, Running]:
        obs, inner = self.begin(key, params)
        return jax.tree.map(lambda x: like(x, x), (obs, Running(inner, jnp.int32(0))))

    @partial(jax.jit, static_argnums=0)
    def _move(self, key: Array, state: Running, action: Array, params: EnvParams) -> tuple:
        step_key, reset_key = jax.random.split(key)
        obs, inner, reward, terminated, info = self.advance(step_key, state, action, params)
        fresh = jax.eval_shape(self._reset, key, params)
        obs, state = jax.tree.map(like, (obs, Running(inner, state.time + 1)), fresh)
        truncated, info = state.time >= self.limit(params), {**info, "final_observation": obs}
        reward, terminated = one("reward", reward), one("ending", terminated).astype(bool)
        return reset_key, (obs, state), reward, terminated, truncated, info


def one(name: str, x: ArrayLike) -> Array:
    """Returns a step's one number without its axes, such as those of shape (1,)."""
    if jnp.size(x) != 1:
        raise InputError(f"a step must give one number as its {name}, not {jnp.shape(x)}")
    return jnp.reshape(x, ())


def like(x: Array, model: Array) -> Array:
    """Returns a step's array in the type and axes of a reset's, as a loop needs them alike."""
    if is_key(x):
        return x
    x = jnp.asarray(x, jnp.result_type(model))
    return x.reshape(jnp.shape(model)) if x.size == 1 == math.prod(jnp.shape(model)) else x


def _reset_where(done: Array, reset: Callable[[Array], Tree], keys: Array, going: Tree) -> Tree:
    """Returns `going`, `[B, ...]`, with `reset(keys)` where `done`.

    Each iteration resets one environment in each group of neighbours, so nothing leaves its device.
    A step that ends no episode needs no iteration.
    """
    size = next(n for n in range(GROUP, 0, -1) if len(done) % n == 0)
    done, keys, going = jax.tree.map(
        lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), (done, keys, going)
    )

    def put(group: Array, place: Array, x: Array) -> Array:
        return group.at[place].set(x, mode="drop")

    def reset_next(loop: tuple[Array, Tree]) -> tuple[Array, Tree]:
        done, going = loop
        first = done.argmax(1)
        fresh = reset(jax.vmap(lambda own, i: own[i])(keys, first))
        places = jnp.where(done.any(1), first, size)
        going = jax.tree.map(lambda x, new: jax.vmap(put)(x, places, new), going, fresh)
        return done & (jnp.arange(size) != first[:, None]), going

    _, going = jax.lax.while_loop(lambda x: any_in_vmap(x[0].any()), reset_next, (done, going))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), going)
