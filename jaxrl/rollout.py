"""Runs any policy in a batch of gymnax environments."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.fast import packing, resets
from jaxrl.runtime import contracts
from jaxrl.spaces import clip_action, first_value, is_discrete
from jaxrl.utils import from_names, named_leaves, select

__all__ = ["Batch", "Envs", "Policy", "collect", "evaluate", "start"]

# (key, carry, obs[B], first[B]) -> (carry, action[B], log_prob[B], value[B])
Policy = Callable[[Array, Any, Any, Array], tuple[Any, Array, Array, Array]]
Draws = tuple[Any, Any]  # of a step: the policy's key and each environment's, or what they gave
EVALUATION_STEPS = 120_000, 1_000_000  # the first is past an Atari game's 108,000 frames
_ALWAYS_READ = (
    *("obs", "first", "action", "log_prob", "value", "reward", "next_obs"),
    *("terminated", "truncated", "episode_return"),
)


class Envs(struct.PyTreeNode):
    """Environments between two steps. Every leaf is `[B, ...]`."""

    state: Any
    obs: Any
    first: Array  # whether `obs` begins an episode
    carry: Any  # the policy's memory
    episode_return: Array
    clocks: Any = None  # an agent's `Clocks`


class Batch(struct.PyTreeNode):
    """A rollout. Every leaf is `[T, B, ...]`."""

    obs: Any  # an array or a tree, as the environment gave it, not normalized
    first: Array
    carry: Any  # the policy's memory before `obs`
    action: Array  # as drawn; only the environment gets it clipped
    log_prob: Array
    value: Array
    reward: Array
    next_obs: Any  # at an episode's end its final observation, never the reset one
    terminated: Array
    truncated: Array
    valid: Array  # false while an environment waits: paused, or spending a step on its reset
    episode_return: Array  # the environment's own rewards so far, this step's included
    info: dict[str, Any]
    advantage: Array  # zero until the agent has valued the batch, as is `target`
    target: Array
    time: Any = None  # the episode's steps before this one; only an agent with no buffer has it
    cut: Any = None  # truncated to stagger the episodes; only an agent that does so has it

    @property
    def done(self) -> Array:
        """Whether each step ends an episode, for either reason."""
        return self.terminated | self.truncated

    @property
    def finished(self) -> Array:
        """Whether each step ends a whole episode, whose return counts: `done`, and not `cut`."""
        return self.done if self.cut is None else self.done & jnp.logical_not(self.cut)


def on_host(env: Any) -> bool:
    """Returns whether an environment keeps its state outside JAX, as `envs.host.Host` does."""
    return getattr(env, "on_host", False)


def idles(env: Any) -> bool:
    """Returns whether an environment spends a step on each reset, and says so in `info["idle"]`."""
    return getattr(env, "idles", False)


def time_limit(env: Any, env_params: Any, default: float) -> Any:
    """Returns the most steps that an episode is declared to have, as a float."""
    own = getattr(env_params, "max_steps_in_episode", getattr(env, "max_episode_steps", None))
    return default if own is None else 1.0 * own


def run(env: Any, function: Callable, *arguments: Any) -> Any:
    """Returns `function(*arguments)`, and raises a host environment's error as itself."""
    return env.run(function, *arguments) if on_host(env) else function(*arguments)


def start(env: Any, env_params: Any, key: Array, num_envs: int, carry: Any = ()) -> Envs:
    """Returns `num_envs` environments, freshly reset. `carry` is the policy's initial memory."""
    contracts.environment(env)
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
    move = _mover(env)
    if resets.suit(env, env_params, envs.state, envs.obs):
        env_keys = jax.vmap(jax.vmap(partial(resets.draw, env, env_params)))(env_keys)
        move = jax.vmap(partial(resets.step, env), (None, 0, 0, 0))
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
        if is_discrete(space) and abs(first_value(space)) + space.n <= 2**24:
            row["action"] = row["action"].astype(jnp.float32)  # exact, so it can join the others
        return (moved, live), (row, step)

    loop = (envs, jnp.ones_like(envs.first))
    (envs, _), (rows, batch) = packing.record(advance, loop, keys)
    rows["action"] = rows["action"].astype(batch.action.dtype)
    if not (pause or idles(env)):  # as a constant, which XLA folds into every mask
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
    found, cut = play(env, env_params, policy, key, episodes, carry, max_steps)
    warn_of_cuts(cut, episodes)
    return found["return"]


def play(
    env: Any,
    env_params: Any,
    policy: Policy,
    key: Array,
    episodes: int,
    carry: Any,
    max_steps: Any,
    numbers: Callable[[dict[str, Any]], dict[str, Array]] = lambda info: {},
) -> tuple[dict[str, Array], Array]:
    """Returns each episode's `return` and the `numbers` of its last `info`; and how many it cut."""
    if max_steps is None:
        max_steps = jnp.clip(time_limit(env, env_params, 0.0), *EVALUATION_STEPS)

    def one_step(key: Array, envs: Envs) -> Any:
        key, step_key = jax.random.split(key)
        policy_key, env_key = jax.random.split(step_key)
        keys = policy_key, jax.random.split(env_key, episodes)
        envs, step = _step(env, env_params, policy, keys, envs, _mover(env))
        return key, envs, step.done, numbers(step.info) | {"return": step.episode_return}

    def advance(loop: Any) -> Any:
        key, envs, live, found, steps = loop
        key, envs, done, latest = one_step(key, envs)
        return key, envs, live & ~done, select(live, latest, found), steps + 1

    key, reset_key = jax.random.split(key)
    envs = start(env, env_params, reset_key, episodes, carry)
    found = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_step, key, envs)[3])
    loop = (key, envs, envs.first, found, 0)
    *_, live, found, _ = jax.lax.while_loop(
        lambda loop: loop[2].any() & (loop[4] < max_steps), advance, loop
    )
    return found, live.sum()


def warn_of_cuts(cut: Any, episodes: int) -> None:
    if not isinstance(cut, jax.core.Tracer) and cut:
        warnings.warn(
            f"{cut} of {episodes} episodes of evaluation had not ended and were cut, so their "
            "returns are partial; the setting evaluation_steps says after how many steps",
            stacklevel=3,
        )


def _mover(env: Any) -> Callable:
    """Returns `(params, keys, states, actions) -> step's results`, by any `step_batch` it has."""
    if hasattr(type(env), "step_batch"):  # a wrapper that only forwards it has its own `step`
        return lambda params, *batch: env.step_batch(*batch, params)
    return jax.vmap(partial(contracts.step, env), (None, 0, 0, 0))


def _step(
    env: Any,
    env_params: Any,
    policy: Policy,
    keys: Draws,
    envs: Envs,
    move: Callable,
) -> tuple[Envs, Batch]:
    """Returns the environments one step on, and that step as a `Batch` without a time axis."""
    size, space = len(envs.first), env.action_space(env_params)
    policy_key, env_keys = keys
    carry, action, log_prob, value = policy(policy_key, envs.carry, envs.obs, envs.first)
    clipped = jax.vmap(partial(clip_action, space))(action)
    obs, state, reward, terminated, truncated, info = move(
        env_params, env_keys, envs.state, clipped
    )

    reward = reward.reshape(size).astype(jnp.float32)
    terminated = terminated.reshape(size).astype(bool)
    final = from_names(named_leaves(info.pop("final_observation")), envs.obs)
    final = _finite(final, envs.obs, terminated)
    step = Batch(
        obs=envs.obs,
        first=envs.first,
        carry=envs.carry,
        action=action,
        log_prob=log_prob,
        value=value,
        reward=reward,
        next_obs=final,
        terminated=terminated,
        truncated=truncated.reshape(size).astype(bool),
        valid=~info.pop("idle") if idles(env) else jnp.ones(size, bool),
        episode_return=envs.episode_return + reward,
        info=info,
        advantage=jnp.zeros_like(reward),
        target=jnp.zeros_like(reward),
    )
    first = step.done
    if idles(env):  # it shows the final observation once more, while it resets
        obs, first = select(terminated, final, obs), first | ~step.valid
    so_far = jnp.where(step.done, 0, step.episode_return)
    return envs.replace(state=state, obs=obs, first=first, carry=carry, episode_return=so_far), step


def _finite(final: Any, before: Any, terminated: Array) -> Any:
    """Returns final observations with the reading `before` for a NaN or an infinity at an ending.

    A simulator that blows up ends so. Nothing follows an ending, but 0 × NaN would spoil a loss.
    """

    def mended(x: Array, old: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.inexact):
            return x
        return select(terminated, jnp.where(jnp.isfinite(x), x, old.astype(x.dtype)), x)

    return jax.tree.map(mended, final, before)
