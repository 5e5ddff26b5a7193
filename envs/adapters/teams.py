"""JaxMARL's worlds of several agents. Each agent is a column of the batch, so PPO is IPPO."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agent import Agent
from jaxrl.core.masks import MASK
from jaxrl.environment import Transition
from jaxrl.envs.adapters.base import NO_LIMIT, Limit, Running, like
from jaxrl.envs.lean_gymnax import spaces
from jaxrl.errors import InputError, unknown
from jaxrl.spaces import Space, is_box, is_discrete
from jaxrl.types import EnvState, Obs, Tree
from jaxrl.utils import select

WORLDS = 32  # by default
Critic = Literal["world", "own"]


class JaxMARL:
    """An environment from `jaxmarl.make`, whose agents share one network.

    Each sees its own readings, padded to the longest, and its number. With `critic="world"` its
    critic also sees the world's state, or else all agents' readings, which makes PPO MAPPO.

    A dead agent's column goes on until the world's episode ends, so that it shares in what the
    team then earns. Its mask leaves it one action, from which the policy learns nothing.
    """

    resets_singly = False

    def __init__(self, env: Any, critic: Critic = "world"):
        if critic not in ("world", "own"):
            raise unknown("env.critic", critic, ("world", "own"))
        self.env, self.team = env, len(env.agents)
        self.critic_only = ("world",) if critic == "world" else ()
        self.default_params = Limit()
        self._actions = each = [env.action_space(name) for name in env.agents]
        alike = {(x.shape, str(x.low), str(x.high)) if is_box(x) else None for x in each}
        if not (all(map(is_discrete, each)) or (len(alike) == 1 and is_box(each[0]))):
            raise InputError("agents share weights, so all need Discrete actions, or the same Box")
        obs, state = jax.eval_shape(env.reset, jax.random.key(0))
        if not all(hasattr(obs.get(name), "shape") for name in env.agents):
            raise InputError(f"{type(env).__name__} does not give each agent one array to see")
        try:
            self._masks = is_discrete(each[0]) and bool(
                jax.eval_shape(env.get_avail_actions, state)
            )
        except NotImplementedError:
            self._masks = False

    def action_space(self, params: Limit) -> Space:
        own = self._actions
        return own[0] if is_box(own[0]) else spaces.Discrete(max(int(x.n) for x in own))

    def observation_space(self, params: Limit) -> Space:
        obs, _ = jax.eval_shape(self.reset, jax.random.key(0), params)
        return spaces.Dict({k: spaces.Box(-np.inf, np.inf, x.shape) for k, x in obs.items()})

    def with_defaults(self, agent: Agent) -> Agent:
        return agent.set({"num_envs": WORLDS * self.team})

    def reset(self, key: Array, params: Limit) -> tuple[Obs, Running]:
        """Returns the first agent's observation, and the world's state."""
        obs, state = self._begin(key)
        return jax.tree.map(lambda x: x[0], obs), state

    def step(self, *_: object) -> Transition:
        raise InputError("a world's agents move together, by step_batch")

    def reset_batch(self, keys: Array, params: Limit) -> tuple[Obs, Running]:
        """Returns a column for each key. Each holds a copy of its world's state."""
        if len(keys) % self.team:
            raise InputError(
                f"num_envs={len(keys)} must be a multiple of {self.team}, the agents of a world"
            )
        obs, states = jax.vmap(self._begin)(keys[:: self.team])
        return _columns(obs), self._for_each(states)

    def step_batch(self, keys: Array, states: Running, actions: Array, params: Limit) -> Transition:
        keys, states = jax.tree.map(lambda x: x[:: self.team], (keys, states))
        actions = actions.reshape(-1, self.team, *actions.shape[1:])
        own, shared = jax.vmap(partial(self._move, params=params))(keys, states, actions)
        (obs, reward, info), (states, *ends) = _columns(own), self._for_each(shared)
        return obs, states, reward, ends[0], ends[1], info

    def _begin(self, key: Array) -> tuple[Obs, Running]:
        obs, state = self.env.reset(key)
        found = self._observe(obs, state, {}), Running(state, jnp.int32(0))
        return jax.tree.map(lambda x: like(x, x), found)

    def _move(self, key: Array, state: Running, actions: Array, params: Limit) -> tuple:
        """Returns what each agent has for itself, and what the world has."""
        (step_key, reset_key), names = jax.random.split(key), self.env.agents
        moves = dict(zip(names, actions, strict=True))
        obs, inner, rewards, dones, _ = self.env.step_env(step_key, state.inner, moves)
        fresh = self._begin(reset_key)
        going = self._observe(obs, inner, dones), Running(inner, state.time + 1)
        going = jax.tree.map(like, going, fresh)
        # JaxMARL has one flag for both kinds of ending, so the time tells them apart.
        done, time = jnp.reshape(dones["__all__"], ()).astype(bool), going[1].time
        terminated = done & (time < getattr(self.env, "max_steps", NO_LIMIT))
        truncated = (done | (time >= params.max_steps_in_episode)) & ~terminated
        obs, state = select(terminated | truncated, fresh, going)
        reward = jnp.stack([jnp.reshape(rewards[name], ()) for name in names])
        info = {"final_observation": going[0]}
        if hasattr(self.env, "won_battle_bonus"):  # SMAX's, which no other reward reaches
            info["success"] = reward >= self.env.won_battle_bonus
        return (obs, reward, info), (state, terminated, truncated)

    def _observe(self, obs: Mapping[str, Array], state: EnvState, dones: Mapping) -> Obs:
        names, numbers = self.env.agents, jnp.eye(self.team, dtype=jnp.float32)
        each = [jnp.ravel(obs[name]).astype(jnp.float32) for name in names]
        found = {"own": jnp.hstack([_padded(each), numbers])}
        if self.critic_only:
            world = obs["world_state"] if "world_state" in obs else jnp.concatenate(each)
            found["world"] = jnp.broadcast_to(jnp.ravel(world), (self.team, world.size))
        if is_discrete(self._actions[0]):
            given = self.env.get_avail_actions(state) if self._masks else {}
            own = zip(names, self._actions, strict=True)
            legal = _padded([given.get(name, jnp.ones(x.n)).astype(bool) for name, x in own])
            dead = jnp.stack([jnp.reshape(dones.get(name, False), ()) for name in names])
            found[MASK] = select(dead & ~dead.all(), legal & (legal.cumsum(1) == 1), legal)
        return found

    def _for_each(self, worlds: Tree) -> Tree:
        return jax.tree.map(lambda x: jnp.repeat(x, self.team, axis=0), worlds)


def _columns(worlds: Tree) -> Tree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), worlds)


def _padded(rows: list[Array]) -> Array:
    return jnp.stack([jnp.pad(x, (0, max(map(len, rows)) - len(x))) for x in rows])


def jaxmarl(
    name: str,
    critic: Annotated[Critic, "what it sees: the world, for MAPPO, or its own, for IPPO"] = "world",
    scenario: Annotated[str | None, "a map of SMAX, such as 3m or 2s3z"] = None,
    **own: object,
) -> JaxMARL:
    import jaxmarl
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO as maps

    if scenario is not None:
        if scenario not in maps:
            raise unknown("env.scenario", scenario, maps)
        own["scenario"] = maps[scenario]
    return JaxMARL(jaxmarl.make(name, **own), critic)


def jaxmarl_names() -> list[str]:
    # Its import swaps the present streams, such as a notebook's, for the process's first ones.
    with mock.patch.multiple(sys, __stdout__=sys.stdout, __stderr__=sys.stderr):
        import jaxmarl

    return list(jaxmarl.registered_envs)
