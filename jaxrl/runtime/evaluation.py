"""A trained agent's policy, and its play on fresh episodes."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import rollout
from jaxrl.core import critic_only, episode_metrics
from jaxrl.core.loop import Algorithm
from jaxrl.core.model import Seen
from jaxrl.core.state import State
from jaxrl.distributions import Distribution
from jaxrl.environment import Env
from jaxrl.errors import InputError
from jaxrl.runtime import compiling
from jaxrl.types import Carry, EnvParams, Metrics, Obs, Params, Policy
from jaxrl.utils import from_names, named_leaves

EPISODES = 128


def policy(agent: Algorithm, state: State, greedy: bool) -> Policy:
    """Returns what `Agent.policy` does: that of the last weights, unless a stage has another."""
    agent = agent.at(state)

    def choose(key: Array, dist: Distribution, seen: Seen) -> tuple[Array, Distribution]:
        action = dist.mode() if greedy else dist.sample(key)
        if state.rounds_to_zero is not None:
            action = jnp.where(state.rounds_to_zero, jnp.trunc(action), action)
        return action, dist

    def policy_of(params: Params) -> Policy:
        def checked(key: Array, carry: Carry, obs: Obs, first: Array) -> tuple:
            first = jnp.asarray(first)
            return own(key, carry, _as_trained(agent.env, state.envs.obs, obs, first), first)

        own = agent.model(state).replace(params=params).policy(choose)
        return checked

    offers = (x.policy(ctx, policy_of) for x, ctx in agent.contexts(state, state.key, "policy"))
    return next(filter(None, offers), policy_of(state.params["policy"]))


@partial(jax.jit, static_argnums=(3, 4))
def play(
    agent: Algorithm, state: State, key: Array, episodes: int = EPISODES, greedy: bool = True
) -> tuple[Metrics, Array]:
    """Returns each episode's `return` and metrics, `[episodes]`, and how many were cut."""
    agent, team = agent.at(state), getattr(agent.env, "team", 1)
    player, carry = policy(agent, state, greedy), agent.initial_carry(episodes * team)
    numbers = partial(episode_metrics.of, agent.env, agent.episode_metrics)
    found, cut = rollout.play(
        *world(agent), player, key, episodes * team, carry, agent.evaluation_steps, numbers
    )
    if team > 1:
        found = {name: x.reshape(episodes, team).mean(1) for name, x in found.items()}
    return found, cut // team


def world(agent: Algorithm) -> tuple[Env, EnvParams]:
    """Returns what an evaluation plays in, with any tasks that training never sees."""
    env, params = agent.world
    return env, getattr(env, "evaluation_params", lambda params: params)(params)


def in_rounds(
    agent: Algorithm, state: State, key: Array, episodes: int, greedy: bool
) -> tuple[Metrics, Array]:
    """Returns what `play` does. A host that has a `fixed_size` plays that many at a time."""
    size = getattr(agent.env, "fixed_size", None) if rollout.on_host(agent.env) else None
    run = partial(rollout.run, agent.env, compiling.outermost(play, static_argnums=(3, 4)))
    if size is None:
        return run(agent, state, key, episodes, greedy)
    keys = jax.random.split(key, math.ceil(episodes / size))
    rounds = [run(agent, state, x, size, greedy) for x in keys]
    found, cuts = zip(*rounds, strict=True)
    cut = jnp.minimum(sum(cuts), episodes)
    return jax.tree.map(lambda *x: jnp.concatenate(x)[:episodes], *found), cut


def _as_trained(env: Env, like: Obs, obs: Obs, first: Array) -> Obs:
    """Returns a policy's `obs` as the tree `like`, by its leaves' names; or refuses it.

    Zeros stand for any leaf that it lacks and only critics see.
    """
    obs = jnp.asarray(obs) if hasattr(like, "shape") else jax.tree.map(jnp.asarray, obs)
    wanted, given, optional = named_leaves(like), named_leaves(obs), critic_only.leaves(env, like)
    if not wanted.keys() - set(optional) <= given.keys() <= wanted.keys():
        names = (", ".join(x) or "one array" for x in (wanted, given))
        raise InputError("the policy's observations hold {}, and it got {}".format(*names))
    for name, x in given.items():
        alone = x.shape == wanted[name].shape[1:] and jnp.issubdtype(x.dtype, jnp.floating)
        if alone or first.shape != x.shape[:1] or not x.ndim:
            raise InputError(
                f"a policy takes a batch, obs [B, ...] and first [B], and got {list(x.shape)} and "
                f"{list(first.shape)}; for one observation pass obs[None]"
            )
    blank = {
        k: jnp.zeros_like(wanted[k], shape=first.shape + wanted[k].shape[1:]) for k in optional
    }
    return from_names(blank | given, like)
