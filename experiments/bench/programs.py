"""What `jaxrl bench launches` counts: one update of each workload, and each study's programs."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment, EnvParams, EnvState
from jax import Array
from jax.tree_util import Partial

from jaxrl import Agent, envs, make_agent
from jaxrl.envs.mario import observations
from jaxrl.envs.maze import Maze
from jaxrl.envs.pulse import load_problem
from jaxrl.experiments.bench import kernels
from jaxrl.experiments.bench.kernels import Costs
from jaxrl.experiments.bench.sizes import SMALL, TRAIN
from jaxrl.experiments.mario import players
from jaxrl.experiments.mario.config import MarioTrain
from jaxrl.experiments.maze import runner, trial
from jaxrl.experiments.microgrid import operators
from jaxrl.experiments.rf import constrained, policy
from jaxrl.experiments.rf.config import RfGenerate
from jaxrl.experiments.rf.waveform import Waveform
from jaxrl.networks import Conv
from jaxrl.runtime import fitting, slots

KEY = jax.random.key(0)
FUSED = {"network.kernels": "fused"}


def _update(agent: Agent) -> Costs:
    return kernels.measure(partial(Agent.train, updates=1), agent, jax.eval_shape(agent.init, KEY))


def _sweep(agent: Agent, runs: int) -> Costs:
    leaves, structure = jax.tree.flatten(agent)
    states = jax.eval_shape(lambda: jax.vmap(agent.init)(jax.random.split(KEY, runs)))
    each = partial(slots.each_slot, kernels.mesh(), structure)
    shared = Partial(slots.advancing(1), 1), leaves
    return kernels.measure(each, shared, ({}, jnp.zeros(runs, jnp.uint32), states))


def _two_devices() -> Costs:
    agent = _cartpole()
    train = fitting.compile_chunk(agent, agent.init(KEY, 1), 1, jax.devices("cpu"))[0]
    return {"all_reduces": kernels.costs(train)["all_reduces"], "card": "2 CPU devices"}


def _wide(agent: Agent, num_envs: int = 2048) -> Costs:
    return _update(agent.set({"num_envs": num_envs}))


def _cartpole(curiosity: bool = False, recurrent: bool = False) -> Agent:
    return make_agent(*envs.make("CartPole-v1"), curiosity=curiosity, recurrent=recurrent)


def _breakout() -> Agent:
    return make_agent(*envs.make("Breakout-MinAtar"), encoder=Conv())


def _algorithm(algo: str) -> Costs:
    env, settings, _ = TRAIN[algo]
    return _update(make_agent(*envs.make(env), algo).set(settings))


def _operator(algo: str, preset: str, num_envs: int) -> Costs:
    agent = operators.make(*envs.make("Microgrid", preset=preset), {"algo": algo})
    return _update(agent.set({"num_envs": num_envs}))


class _NoEmulator(Environment):
    """Has the shapes of Mario's pixels. A call to the host compiles only where the GPU is real."""

    def action_space(self, params: EnvParams) -> spaces.Discrete:
        return spaces.Discrete(7)

    def reset_env(self, key: Array, params: EnvParams) -> tuple[Array, EnvState]:
        picture = jax.random.bits(key, (observations.SIDE, observations.SIDE, 4), jnp.uint8)
        return picture, EnvState(jnp.int32(0))

    def step_env(self, key: Array, state: EnvState, action: Array, params: EnvParams) -> tuple:
        moved = action.astype(float)
        return *self.reset_env(key, params), moved, action == 0, {"best_x": moved, "flag": moved}


def _mario() -> Costs:
    record = MarioTrain().flags() | {"algo": "ppo", "observation": "pixels"}
    return _update(players.make(_NoEmulator(), EnvParams(), record))


def _designer() -> Costs:
    config = RfGenerate("excitation")
    return _sweep(policy.make(load_problem("excitation"), config), config.chosen()["runs"])


def _refinement() -> Costs:
    problem = load_problem("excitation")
    start = Waveform(np.ones(problem.samples, complex), problem.duration_s)
    going, margins = constrained.begin(problem, [start] * 16)
    return kernels.measure(partial(constrained.advance, problem), going, margins, 1.0, 1, False)


PROGRAMS: dict[str, Callable[[], Costs]] = {
    "standard": lambda: _wide(_cartpole()),
    "bfloat16": lambda: _wide(_cartpole().set({"network.dtype": "bfloat16"})),
    "breakout": lambda: _wide(_breakout()),
    "microgrid": lambda: _wide(make_agent(*envs.make("Microgrid", preset="paper"))),
    "gru": lambda: _wide(_cartpole(True, True)),
    "mingru": lambda: _wide(_cartpole(True, True).set({"network.cell": "mingru"})),
    "standard-fused": lambda: _wide(_cartpole().set(FUSED)),
    "gru-fused": lambda: _wide(_cartpole(True, True).set(FUSED)),
    "breakout-fused": lambda: _wide(_breakout().set(FUSED)),
    "sweep-fused": lambda: _sweep(_cartpole().set(SMALL | FUSED), 1024),
    "large": lambda: _wide(_cartpole(), 65_536),
    "large-fused": lambda: _wide(_cartpole().set(FUSED), 65_536),
    **{algo: partial(_algorithm, algo) for algo in TRAIN if algo != "ppo"},
    "two-devices": _two_devices,
    "sweep": lambda: _sweep(_cartpole().set(SMALL), 1024),
    "microgrid-ppo": lambda: _operator("ppo", "realistic", 4096),
    "microgrid-a3c++": lambda: _operator("a3c++", "paper", 16),
    "maze": lambda: _sweep(trial.make(Maze(), True, {}), runner.ACCELERATOR_SLOTS),
    "rf-generate": _designer,
    "rf-refine": _refinement,
    "mario": _mario,
}

if __name__ == "__main__":
    start = time.perf_counter()
    print(json.dumps(PROGRAMS[sys.argv[1]]() | {"compile_seconds": time.perf_counter() - start}))
