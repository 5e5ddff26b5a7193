"""Runs any policy in a batch of gymnax environments."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import environment
from jaxrl.environment import Env, HostEnv, Transition
from jaxrl.fast import packing, resets
from jaxrl.spaces import clip_action, first_value, is_discrete
from jaxrl.types import Action, Carry, EnvParams, EnvState, Info, Metrics, Obs, Policy, Scalar, Tree
from jaxrl.utils import from_names, named_leaves, select, typed_as

__all__ = ["Batch", "Envs", "Policy", "collect", "evaluate", "start"]

Move = Callable[..., Transition]  # (params, keys, states, actions), for a batch
EVALUATION_STEPS = 120_000, 1_000_000  # the first is past an Atari game's 108,000 frames
_ALWAYS_READ = (
    *("obs", "first", "action", "log_prob", "value", "reward", "next_obs"),
    *("terminated", "truncated", "episode_return"),
)


class Clocks(struct.PyTreeNode):
    """Numbers of steps, each `[B]`, which an agent keeps by `core/clocks.py`."""

    time: Array  # in the episode of the last step
    age: Array  # in all episodes
    cut_at: Array  # the age at which the episode is cut, or 0 once that is past


class Envs(struct.PyTreeNode):
    """Environments between two steps. Every leaf is `[B, ...]`."""

    state: EnvState
    obs: Obs
    first: Array  # whether `obs` begins an episode
    carry: Carry  # the policy's
    episode_return: Array
    clocks: Clocks | None = None


class Batch(struct.PyTreeNode):
    """A rollout. Every leaf is `[T, B, ...]`."""

    obs: Obs  # an array or a tree, as the environment gave it, not normalized
    first: Array  # whether `obs` begins an episode
    carry: Carry  # the policy's, before `obs`; of a network with a `large_carry` only the first
    action: Action  # as drawn; only the environment gets it clipped
    log_prob: Array  # under the policy that played, which a stage's `act` may have replaced
    value: Array  # the critic's own output, until the agent has valued the batch
    reward: Array  # raw, until the agent has valued the batch; then in the values' unit
    next_obs: Obs  # at an episode's end its final observation, never the reset one
    terminated: Array  # the episode ended, and nothing follows
    truncated: Array  # the episode was cut off, and keeps its bootstrap
    valid: Array  # false while an environment waits: paused, or spending a step on its reset
    episode_return: Array  # the environment's own rewards so far, this step's included
    info: Info  # the environment's, and what stages have added
    advantage: Array  # zero until the agent has valued the batch
    target: Array  # the critic's; zero until then too
    time: Array | None = None  # the episode's steps before this one, if the agent has no buffer
    cut: Array | None = None  # truncated to stagger the episodes, if the agent does so

    @property
    def done(self) -> Array:
        """Whether each step ends an episode, for either reason."""
        return self.terminated | self.truncated

    @property
    def finished(self) -> Array:
        """Whether each step ends a whole episode, whose return counts: `done`, and not `cut`."""
        return self.done if self.cut is None else self.done & jnp.logical_not(self.cut)


def start(env: Env, env_params: EnvParams, key: Array, num_envs: int, carry: Carry = ()) -> Envs:
    """Returns `num_envs` environments, freshly reset. `carry` is the policy's initial memory."""
    keys = jax.random.split(key, num_envs)
    environment.check(env, env_params, keys)
    if reset_batch := getattr(type(env), "reset_batch", None):
        obs, state = reset_batch(env, keys, env_params)
    else:
        obs, state = jax.vmap(lambda key: env.reset(key, env_params))(keys)
    return Envs(state, obs, jnp.ones(num_envs, bool), carry, jnp.zeros(num_envs, jnp.float32))


def collect(
    env: Env,
    env_params: EnvParams,
    policy: Callable[[Any, Carry, Obs, Array], tuple[Carry, Array, Array, Array]],
    key: Array,
    envs: Envs,
    num_steps: int,
    *,
    pause: bool = False,
    draw: Callable[[Array], object] | None = None,
) -> tuple[Envs, Batch]:
    """Returns the environments after `num_steps` steps of a `Policy`, and those steps.

    With `pause`, an environment whose episode ends waits for the next call. With `draw`, the
    policy gets `draw(key)` for its key. That is worked out for all steps at once, as suits noise.
    """
    space, move = env.action_space(env_params), _batched_step(env)
    # On a CPU each hash is a loop of its own, so all steps' keys are made at once.
    policy_key, env_key = jax.random.split(key)
    policy_keys = jax.vmap(draw or (lambda key: key))(jax.random.split(policy_key, num_steps))
    env_keys = jax.random.split(env_key, (num_steps, len(envs.first)))
    if resets.suit(env, env_params, envs.state, envs.obs):
        env_keys = jax.vmap(jax.vmap(partial(resets.draw, env, env_params)))(env_keys)
        move = jax.vmap(partial(resets.step, env), (None, 0, 0, 0))

    def advance(loop: tuple[Envs, Array], keys: tuple) -> tuple[tuple[Envs, Array], tuple]:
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
        # These are written as one row. The rest stay apart, so that XLA drops any unread.
        row = {name: getattr(step, name) for name in _ALWAYS_READ}
        if is_discrete(space) and abs(first_value(space)) + space.n <= 2**24:
            row["action"] = row["action"].astype(jnp.float32)  # exact, so it can join the others
        return (moved, live), (packing.pack(row, packing.NARROW, shared=1), step)

    loop = (envs, jnp.ones_like(envs.first))
    (envs, _), (packed, batch) = packing.scan(advance, loop, (policy_keys, env_keys))
    rows = packed.tree()
    rows["action"] = typed_as(batch.action, rows["action"])
    if not (pause or getattr(env, "idles", False)):  # as a constant, which XLA folds into each mask
        rows["valid"] = jnp.ones_like(batch.valid)
    return envs, batch.replace(**rows)


def evaluate(
    env: Env,
    env_params: EnvParams,
    policy: Policy,
    key: Array,
    episodes: int,
    carry: Carry = (),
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
    env: Env,
    env_params: EnvParams,
    policy: Policy,
    key: Array,
    episodes: int,
    carry: Carry,
    max_steps: Array | int | None,
    numbers: Callable[[Info], Metrics] = lambda info: {},
) -> tuple[Metrics, Array]:
    """Returns each episode's `return` and the `numbers` of its last `info`; and how many it cut."""
    if max_steps is None:
        max_steps = jnp.clip(time_limit(env, env_params, 0.0), *EVALUATION_STEPS)

    def one_step(key: Array, envs: Envs) -> tuple[Array, Envs, Array, Metrics]:
        key, step_key = jax.random.split(key)
        policy_key, env_key = jax.random.split(step_key)
        keys = policy_key, jax.random.split(env_key, episodes)
        envs, step = _step(env, env_params, policy, keys, envs, _batched_step(env))
        return key, envs, step.done, numbers(step.info) | {"return": step.episode_return}

    def advance(loop: tuple) -> tuple:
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


def warn_of_cuts(cut: Array, episodes: int) -> None:
    if not isinstance(cut, jax.core.Tracer) and cut:
        warnings.warn(
            f"{cut} of {episodes} episodes of evaluation had not ended and were cut, so their "
            "returns are partial; the setting evaluation_steps says after how many steps",
            stacklevel=3,
        )


def on_host(env: object) -> TypeGuard[HostEnv]:
    """Returns whether an environment keeps its state outside JAX, as `envs.host.Host` does."""
    return getattr(env, "on_host", False)


def run(env: Env, function: Callable[..., Tree], *arguments: object) -> Tree:
    """Returns `function(*arguments)`, and raises a host environment's error as itself."""
    return env.run(function, *arguments) if on_host(env) else function(*arguments)


def time_limit(env: Env, env_params: EnvParams, default: float) -> Scalar:
    """Returns the most steps that an episode is declared to have, as a float."""
    own = getattr(env_params, "max_steps_in_episode", getattr(env, "max_episode_steps", None))
    return default if own is None else 1.0 * own


def _batched_step(env: Env) -> Move:
    # The class is asked, since a wrapper that only forwards `step_batch` has a `step` of its own.
    if step_batch := getattr(type(env), "step_batch", None):
        return lambda params, *batch: step_batch(env, *batch, params)
    return lambda params, *batch: jax.vmap(lambda k, s, a: env.step(k, s, a, params))(*batch)


def _step(
    env: Env,
    env_params: EnvParams,
    policy: Policy,
    keys: tuple,
    envs: Envs,
    move: Move,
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
    final, idle = info.pop("final_observation"), None
    if len(set(map(jax.tree.structure, (final, envs.obs)))) > 1:  # such as another kind of dict
        final = from_names(named_leaves(final), envs.obs)
    if getattr(env, "idles", False):
        idle = info.pop("idle")
    final = jax.tree.map(partial(_finite, terminated), final, envs.obs)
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
        valid=jnp.ones(size, bool) if idle is None else ~idle,
        episode_return=envs.episode_return + reward,
        info=info,
        advantage=jnp.zeros_like(reward),
        target=jnp.zeros_like(reward),
    )
    first = step.done
    if idle is not None:  # it shows the final observation once more, while it resets
        obs, first = select(terminated, final, obs), first | idle
    so_far = jnp.where(step.done, 0, step.episode_return)
    return envs.replace(state=state, obs=obs, first=first, carry=carry, episode_return=so_far), step


def _finite(terminated: Array, final: Array, before: Array) -> Array:
    """Returns final readings with the one `before` for any NaN or infinity at a termination.

    A simulator that blows up ends so. Nothing follows an ending, but 0 × NaN would spoil a loss.
    """
    if not jnp.issubdtype(final.dtype, jnp.inexact):
        return final
    return select(
        terminated, jnp.where(jnp.isfinite(final), final, before.astype(final.dtype)), final
    )
