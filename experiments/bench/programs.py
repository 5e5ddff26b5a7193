"""Our side of `jaxrl bench launches`: one update of each workload, and each study's programs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces
from jax import Array
from jax.tree_util import Partial

from jaxrl import Agent, envs, make_agent
from jaxrl.envs.mario import observations
from jaxrl.envs.maze import Maze
from jaxrl.envs.pulse import load_problem
from jaxrl.experiments.bench import kernels
from jaxrl.experiments.bench.sizes import SMALL, TRAIN
from jaxrl.experiments.bench.worker import Round, Timer
from jaxrl.experiments.mario import players
from jaxrl.experiments.mario.config import MarioTrain
from jaxrl.experiments.maze import runner, trial
from jaxrl.experiments.microgrid import operators
from jaxrl.experiments.rf import constrained, policy
from jaxrl.experiments.rf.config import RfGenerate
from jaxrl.networks import Conv
from jaxrl.runtime import fitting, slots

KEY = jax.random.key(0)


def count(name: str) -> Round:
    def play(timer: Timer, seed: int) -> tuple[float, float]:
        with timer:
            timer.notes = PROGRAMS[name]()
        return 1, 0

    return play


def _update(agent: Agent) -> dict[str, Any]:
    return kernels.measure(partial(Agent.train, updates=1), agent, jax.eval_shape(agent.init, KEY))


def _sweep(agent: Agent, runs: int) -> dict[str, Any]:
    leaves, structure = jax.tree.flatten(agent)
    states = jax.eval_shape(lambda: jax.vmap(agent.init)(jax.random.split(KEY, runs)))
    each = partial(slots.each_slot, kernels.mesh(), structure)
    shared = Partial(slots.advancing(1), 1), leaves
    return kernels.measure(each, shared, ({}, jnp.zeros(runs, jnp.uint32), states))


def _two_devices() -> dict[str, Any]:
    agent = make_agent(*envs.make("CartPole-v1"))
    train = fitting.compile_chunk(agent, agent.init(KEY, 1), 1, jax.devices("cpu"))[0]
    return {"all_reduces": kernels.costs(train)["all_reduces"], "card": "2 CPU devices"}


def _wide(
    env: str, *flags: Any, settings: Any = (), world: Any = (), **options: Any
) -> dict[str, Any]:
    agent = make_agent(*envs.make(env, **dict(world)), *flags, **options)
    return _update(agent.set({"num_envs": 2048, **dict(settings)}))


def _algorithm(algo: str) -> dict[str, Any]:
    env, settings, _ = TRAIN[algo]
    return _update(make_agent(*envs.make(env), algo).set(settings))


def _operator(algo: str, preset: str, num_envs: int) -> dict[str, Any]:
    agent = operators.make(*envs.make("Microgrid", preset=preset), {"algo": algo})
    return _update(agent.set({"num_envs": num_envs}))


class _NoEmulator(environment.Environment):
    """Has the shapes of Mario's pixels. A call to the host compiles only where the GPU is real."""

    def action_space(self, params: Any) -> spaces.Discrete:
        return spaces.Discrete(7)

    def reset_env(self, key: Array, params: Any) -> Any:
        picture = jax.random.bits(key, (observations.SIDE, observations.SIDE, 4), jnp.uint8)
        return picture, environment.EnvState(jnp.int32(0))

    def step_env(self, key: Array, state: Any, action: Array, params: Any) -> Any:
        moved = action.astype(float)
        return *self.reset_env(key, params), moved, action == 0, {"best_x": moved, "flag": moved}


def _mario() -> dict[str, Any]:
    record = MarioTrain().flags() | {"algo": "ppo", "observation": "pixels"}
    return _update(players.make(_NoEmulator(), environment.EnvParams(), record))


def _designer() -> dict[str, Any]:
    config = RfGenerate("excitation")
    return _sweep(policy.make(load_problem("excitation"), config), config.chosen()["runs"])


def _refinement() -> dict[str, Any]:
    problem = load_problem("excitation")
    going, margins = constrained.begin(problem, np.ones((16, problem.samples), complex))
    return kernels.measure(partial(constrained.advance, problem), going, margins, 1.0, 1, False)


_CURIOUS = "CartPole-v1", "ppo", True, True
PROGRAMS: dict[str, Callable[[], dict[str, Any]]] = {
    "standard": lambda: _wide("CartPole-v1"),
    "bfloat16": lambda: _wide("CartPole-v1", settings={"network.dtype": "bfloat16"}),
    "breakout": lambda: _wide("Breakout-MinAtar", encoder=Conv()),
    "microgrid": lambda: _wide("Microgrid", world={"preset": "paper"}),
    "gru": lambda: _wide(*_CURIOUS),
    "mingru": lambda: _wide(*_CURIOUS, settings={"network.cell": "mingru"}),
    **{algo: partial(_algorithm, algo) for algo in TRAIN if algo != "ppo"},
    "two-devices": _two_devices,
    "sweep": lambda: _sweep(make_agent(*envs.make("CartPole-v1")).set(SMALL), 1024),
    "microgrid-ppo": lambda: _operator("ppo", "realistic", 4096),
    "microgrid-a3c++": lambda: _operator("a3c++", "paper", 16),
    "maze": lambda: _sweep(trial.make(Maze(), True, {}), runner.ACCELERATOR_SLOTS),
    "rf-generate": _designer,
    "rf-refine": _refinement,
    "mario": _mario,
}
