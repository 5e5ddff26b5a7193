"""Environments whose true values are known, and agents small enough to compile quickly."""

import dataclasses
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import jaxrl
from jaxrl.envs.lean_gymnax import environment, spaces
from jaxrl.networks import MLP
from jaxrl.utils import is_key

KEY = jax.random.key(0)


@struct.dataclass
class Params:
    max_steps_in_episode: int = 3
    pay: float = 1.0


@dataclasses.dataclass(frozen=True)
class Counter(environment.Environment):
    """Shows its step count and pays for each step, until its time limit or, if `ends`, its end."""

    continuous: bool = False
    ends: bool = False

    @property
    def default_params(self):
        return Params()

    def action_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,)) if self.continuous else spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-np.inf, np.inf, (1,))

    def reset_env(self, key, params):
        return self.show(jnp.int32(0)), environment.EnvState(time=jnp.int32(0))

    def step_env(self, key, state, action, params):
        time = state.time + 1
        ended = self.ends & (time >= params.max_steps_in_episode)
        reward = self.reward(time, action, params)
        return self.show(time), state.replace(time=time), reward, ended, {"got": action}

    def show(self, time):
        return jnp.ones(1) * time

    def reward(self, time, action, params):
        return jnp.float32(params.pay)


class Blind(Counter):
    """Always shows the same."""

    def show(self, time):
        return jnp.ones(1)


class Target(Counter):
    """Pays for action 1, or for a continuous action near 0.5."""

    def reward(self, time, action, params):
        return -((action[0] - 0.5) ** 2) if self.continuous else params.pay * action


class Screen(Target):
    """Shows a picture of integers."""

    def show(self, time):
        return (jnp.arange(16).reshape(4, 4) == time).astype(jnp.int32)


def tiny(env=None, *flags, encoder=None, **settings):
    env = Counter() if env is None else env
    made = jaxrl.envs.make(env) if isinstance(env, str) else (env, env.default_params)
    agent = jaxrl.make_agent(*made, *flags, encoder=encoder or MLP((8,)))
    small = {"num_envs": 4, "num_steps": 4, "epochs": 1, "minibatches": 2}
    return agent.set(small | ({"network.gru": 4} if agent.network.gru else {}) | settings)


def always(action):
    """Returns a policy that always plays `action`."""

    def policy(key, carry, obs, first):
        zeros = jnp.zeros(len(first))
        return carry, jnp.broadcast_to(action, (len(first), *jnp.shape(action))), zeros, zeros

    return policy


def assert_trees_close(actual, expected, atol=0.0):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (where, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        a, b = (np.asarray(jax.random.key_data(x) if is_key(x) else x, float) for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=atol, atol=atol, err_msg=str(where))


def python(*arguments, devices=1, **options):
    """Starts another Python, with a number of CPU devices."""
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    paths = [os.path.dirname(__file__), *filter(None, [os.getenv("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | variables | {"PYTHONPATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, code=0):
    """Returns what a process printed, and its errors, once it has exited with `code`."""
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == code, errors
    return out, errors


@struct.dataclass
class Goal(environment.EnvState):
    goal: jax.Array


@dataclasses.dataclass(frozen=True)
class Workshop(environment.Environment):
    """Shows which of three tools to take, and a force from 10 to 20. It pays 1 only for both."""

    @property
    def default_params(self):
        return Params()

    def action_space(self, params):
        return spaces.Dict({"tool": spaces.Discrete(3), "force": spaces.Box(10.0, 20.0, (1,))})

    def reset_env(self, key, params):
        goal = jax.random.uniform(key, (2,), minval=jnp.array([0, 11]), maxval=jnp.array([3, 19]))
        goal = goal.at[0].set(jnp.floor(goal[0]))
        return goal, Goal(jnp.int32(0), goal)

    def step_env(self, key, state, action, params):
        near = jnp.exp(-((action["force"][0] - state.goal[1]) ** 2))
        return state.goal, state, near * (action["tool"] == state.goal[0]), True, {}


@dataclasses.dataclass(frozen=True)
class Recall(environment.Environment):
    """Shows one of four signs, then nothing, and `delay` steps later pays for naming it."""

    delay: int = 64

    @property
    def default_params(self):
        return Params(max_steps_in_episode=self.delay + 1)

    def action_space(self, params):
        return spaces.Discrete(4)

    def reset_env(self, key, params):
        state = Goal(jnp.int32(0), jax.random.randint(key, (), 0, 4))
        return self.show(state), state

    def step_env(self, key, state, action, params):
        asked, new = state.time == self.delay, state.replace(time=state.time + 1)
        return self.show(new), new, 1.0 * (asked & (action == state.goal)), asked, {}

    def show(self, state):
        sign = jax.nn.one_hot(state.goal, 4) * (state.time == 0)
        return jnp.append(sign, state.time == self.delay)
