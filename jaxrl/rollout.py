"""Runs any policy in a batch of gymnax environments."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.errors import InputError
from jaxrl.fast import packing, resets
from jaxrl.runtime import contracts
from jaxrl.utils import select

__all__ = ["Batch", "Envs", "Policy", "collect", "evaluate", "start"]

# (key, carry, obs[B], first[B]) -> (carry, action[B], log_prob[B], value[B])
Policy = Callable[[Array, Any, Array, Array], tuple[Any, Array, Array, Array]]
Draws = tuple[Any, Any]  # of a step: the policy's key and each environment's, or what they gave
EVALUATION_STEPS = 120_000, 1_000_000  # the first is past an Atari game's 108,000 frames
_ALWAYS_READ = (
    *("obs", "first", "action", "log_prob", "value", "reward", "next_obs"),
    *("terminated", "truncated", "episode_return"),
)


class Envs(struct.PyTreeNode):
    """Environments between two steps. Every leaf is `[B, ...]`."""

    state: Any
    obs: Array
    first: Array  # whether `obs` begins an episode
    carry: Any  # the policy's memory
    episode_return: Array


class Batch(struct.PyTreeNode):
    """A rollout. Every leaf is `[T, B, ...]`."""

    obs: Array  # as the environment gave it, not normalized
    first: Array
    carry: Any  # the policy's memory before `obs`
    action: Array  # as drawn; only the environment gets it clipped
    log_prob: Array
    value: Array
    reward: Array
    next_obs: Array  # at an episode's end its final observation, never the reset one
    terminated: Array
    truncated: Array
    valid: Array  # false while a paused environment waits
    episode_return: Array  # the environment's own rewards so far, this step's included
    info: dict[str, Any]
    advantage: Array  # zero until the agent has valued the batch, as is `target`
    target: Array

    @property
    def done(self) -> Array:
        """Whether each step ends an episode, for either reason."""
        return self.terminated | self.truncated


def is_discrete(space: Any) -> bool:
    """Returns whether a space is `Discrete`, without importing gymnax, which starts JAX."""
    return hasattr(space, "n")


def first_value(space: Any) -> int:
    """Returns where a `Discrete` space begins to count; 0 for any other."""
    return int(getattr(space, "start", 0)) if is_discrete(space) else 0


def is_whole(space: Any) -> bool:
    """Returns whether a space is a `Box` of whole numbers."""
    return hasattr(space, "low") and jnp.issubdtype(getattr(space, "dtype", float), jnp.integer)


def on_host(env: Any) -> bool:
    """Returns whether an environment keeps its state outside JAX, as `envs.host.Host` does."""
    return getattr(env, "on_host", False)


def run(env: Any, function: Callable, *arguments: Any) -> Any:
    """Returns `function(*arguments)`, and raises a host environment's error as itself."""
    return env.run(function, *arguments) if on_host(env) else function(*arguments)


def action_size(space: Any) -> int:
    """Returns the number of discrete actions, or the length of a continuous one."""
    if is_discrete(space):
        return int(space.n)
    if not hasattr(space, "low"):
        raise InputError(f"actions must be Discrete or a Box, not {type(space).__name__}")
    return math.prod(space.shape)


def clip_action(space: Any, action: Array) -> Array:
    """Returns one action as the environment takes it: in its space's shape and bounds."""
    if is_discrete(space):
        return action
    # Where JAX has 64 bits, an environment's state has them, and a network's action does not.
    clipped = jnp.clip(action.reshape(space.shape).astype(float), space.low, space.high)
    return jnp.round(clipped) if is_whole(space) else clipped


def start(env: Any, env_params: Any, key: Array, num_envs: int, carry: Any = ()) -> Envs:
    """Returns `num_envs` environments, freshly reset. `carry` is the policy's initial memory."""
    reset = partial(contracts.reset, env, env_params)
    obs, state = jax.vmap(reset)(jax.random.split(key, num_envs))
    return Envs(state, obs, jnp.ones(num_envs, bool), carry, jnp.zeros(num_envs, jnp.float32))


def collect(
    env: Any,
    env_params: Any,
    policy: Policy,
    key: Array,
    envs: Envs,
    num_steps: int,
    *,
    pause: bool = False,
    draw: Callable[[Array], Any] | None = None,
) -> tuple[Envs, Batch]:
    """Returns the environments after `num_steps` steps, and those steps.

    With `pause`, an environment whose episode ends waits for the next call. With `draw`, the
    policy gets `draw(key)` for its key. That is worked out for all steps at once, as suits noise.
    """

    space = env.action_space(env_params)
    # On a CPU each hash is a loop of its own, so all steps' keys are made at once.
    policy_key, env_key = jax.random.split(key)
    env_keys = jax.random.split(env_key, (num_steps, len(envs.first)))
    move: Callable = contracts.step
    if resets.suit(env, env_params, envs.state, envs.obs):
        env_keys = jax.vmap(jax.vmap(partial(resets.draw, env, env_params)))(env_keys)
        move = resets.step
    keys = jax.vmap(draw or (lambda key: key))(jax.random.split(policy_key, num_steps)), env_keys

    def advance(loop: tuple[Envs, Array], keys: Draws) -> Any:
        envs, live = loop
        moved, step = _step(env, env_params, policy, keys, envs, move)
        if pause:
            step = step.replace(
                valid=live,
                reward=jnp.where(live, step.reward, 0),
                terminated=step.terminated & live,
                truncated=step.truncated & live,
            )
            moved, live = select(live, moved, envs), live & ~step.done
        row = {name: getattr(step, name) for name in _ALWAYS_READ}
        if (
            is_discrete(space) and abs(first_value(space)) + space.n <= 2**24
        ):  # exact as a float, so it can join the others
            row["action"] = row["action"].astype(jnp.float32)
        return (moved, live), (row, step)

    loop = (envs, jnp.ones_like(envs.first))
    (envs, _), (rows, batch) = packing.record(advance, loop, keys)
    rows["action"] = rows["action"].astype(batch.action.dtype)
    if not pause:  # as a constant, which XLA folds into every mask
        rows["valid"] = jnp.ones_like(batch.valid)
    return envs, batch.replace(**rows)


def evaluate(
    env: Any,
    env_params: Any,
    policy: Policy,
    key: Array,
    episodes: int,
    carry: Any = (),
    *,
    max_steps: int | None = None,
) -> Array:
    """Returns the returns of fresh episodes, `[episodes]`.

    Each has an environment to itself, since taking the first to end would favour short ones.
    The same key gives every policy the same starts and the same luck. Episodes are cut after
    `max_steps`, with a warning unless this is traced. By default that is the environment's own
    limit, but from 120,000 to a million.
    """
    returns, cut = play(env, env_params, policy, key, episodes, carry, max_steps)
    warn_of_cuts(cut, episodes)
    return returns


def play(
    env: Any,
    env_params: Any,
    policy: Policy,
    key: Array,
    episodes: int,
    carry: Any,
    max_steps: Any,
) -> tuple[Array, Array]:
    """Returns what `evaluate` does, and how many episodes it cut."""
    if max_steps is None:
        own = getattr(env_params, "max_steps_in_episode", getattr(env, "max_episode_steps", None))
        max_steps = jnp.clip(0.0 if own is None else 1.0 * own, *EVALUATION_STEPS)

    def advance(loop: Any) -> Any:
        key, envs, live, returns, steps = loop
        key, step_key = jax.random.split(key)
        policy_key, env_key = jax.random.split(step_key)
        keys = policy_key, jax.random.split(env_key, episodes)
        envs, step = _step(env, env_params, policy, keys, envs)
        returns = jnp.where(live, step.episode_return, returns)
        return key, envs, live & ~step.done, returns, steps + 1

    key, reset_key = jax.random.split(key)
    envs = start(env, env_params, reset_key, episodes, carry)
    loop = (key, envs, envs.first, envs.episode_return, 0)
    *_, live, returns, _ = jax.lax.while_loop(
        lambda loop: loop[2].any() & (loop[4] < max_steps), advance, loop
    )
    return returns, live.sum()


def warn_of_cuts(cut: Any, episodes: int) -> None:
    if not isinstance(cut, jax.core.Tracer) and cut:
        warnings.warn(
            f"{cut} of {episodes} episodes of evaluation had not ended and were cut, so their "
            "returns are partial; the setting evaluation_steps says after how many steps",
            stacklevel=3,
        )


def _step(
    env: Any,
    env_params: Any,
    policy: Policy,
    keys: Draws,
    envs: Envs,
    move: Callable = contracts.step,
) -> tuple[Envs, Batch]:
    """Returns the environments one step on, and that step as a `Batch` without a time axis."""
    size, space = len(envs.first), env.action_space(env_params)
    policy_key, env_keys = keys
    carry, action, log_prob, value = policy(policy_key, envs.carry, envs.obs, envs.first)
    clipped = jax.vmap(partial(clip_action, space))(action)
    obs, state, reward, terminated, truncated, info = jax.vmap(partial(move, env, env_params))(
        env_keys, envs.state, clipped
    )

    reward = reward.reshape(size).astype(jnp.float32)
    step = Batch(
        obs=envs.obs,
        first=envs.first,
        carry=envs.carry,
        action=action,
        log_prob=log_prob,
        value=value,
        reward=reward,
        next_obs=info.pop("final_observation"),
        terminated=terminated.reshape(size).astype(bool),
        truncated=truncated.reshape(size).astype(bool),
        valid=jnp.ones(size, bool),
        episode_return=envs.episode_return + reward,
        info=info,
        advantage=jnp.zeros_like(reward),
        target=jnp.zeros_like(reward),
    )
    return Envs(state, obs, step.done, carry, jnp.where(step.done, 0, step.episode_return)), step
