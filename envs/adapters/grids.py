"""The two JAX versions of MiniGrid. Their tiles are codes, and an episode that pays succeeds."""

from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.envs.adapters.base import Adapter, Advanced, Limit, Running
from jaxrl.envs.adapters.trials import Trials
from jaxrl.envs.lean_gymnax import spaces
from jaxrl.errors import InputError, unknown
from jaxrl.spaces import MultiDiscrete, Space
from jaxrl.types import EnvParams, EnvState, Obs

View = Literal[
    "symbolic",
    "symbolic_first_person",
    "categorical",
    "categorical_first_person",
    "rgb",
    "rgb_first_person",
]


class Navix(Adapter):
    """An environment from `navix.make`.

    With `pocket`, the player's own cell shows what it carries, as in MiniGrid. Navix leaves it out.
    """

    def __init__(self, env: Any, pocket: bool = False):
        from navix import observations
        from navix.environments.environment import MAX_CATEGORICAL_VALUE
        from navix.rendering.registry import PALETTE

        self.env, self.default_params = env, Limit(env.max_steps)
        own, view = env.observation_space, env.observation_fn
        self._observations: Space = spaces.Box(own.minimum, own.maximum, own.shape, own.dtype)
        if view in (observations.symbolic, observations.symbolic_first_person):
            # What is there, its colour, and a door's state or the player's direction.
            sizes = MAX_CATEGORICAL_VALUE, len(PALETTE.as_array()), 4
            self._observations = MultiDiscrete(np.broadcast_to(sizes, own.shape))
        elif view in (observations.categorical, observations.categorical_first_person):
            self._observations = MultiDiscrete(np.full(own.shape, MAX_CATEGORICAL_VALUE))
        if pocket and view is not observations.symbolic_first_person:
            raise InputError("env.pocket needs env.observation=symbolic_first_person")
        self._pocket = pocket
        # A reset is 3 to 12 steps' work. An accelerator is quicker to reset them all at once.
        self.expensive_reset = jax.default_backend() == "cpu"

    def observation_space(self, params: Limit) -> Space:
        return self._observations

    def action_space(self, params: Limit) -> Space:
        return spaces.Discrete(len(self.env.action_set))

    def begin(self, key: Array, params: Limit) -> tuple[Obs, EnvState]:
        timestep = self.env.reset(key)
        return self._observe(timestep), timestep

    def advance(self, key: Array, state: Running, action: Array, params: Limit) -> Advanced:
        env = self.env.replace(max_steps=params.max_steps_in_episode)
        timestep = env._step(state.inner, action)  # `step` would also compute a reset
        ended = timestep.is_termination()
        info = {"success": ended & (timestep.reward > 0)}
        return self._observe(timestep), timestep, timestep.reward, ended, info

    def render(self, state: Running, params: Limit) -> Array:
        from navix import observations

        return jax.jit(observations.rgb)(state.inner.state)

    def _observe(self, timestep: Any) -> Array:
        from navix.components import Pickable

        view, state = timestep.observation, timestep.state
        own = -1, len(view) // 2
        for things in state.entities.values() if self._pocket else ():
            if isinstance(things, Pickable):
                held = (things.id == state.get_player().pocket) & (things.id >= 0)
                codes = jnp.stack([things.tag, things.colour, things.symbolic_state], axis=-1)
                found = codes[held.argmax()].astype(view.dtype)
                view = view.at[own].set(jnp.where(held.any(), found, view[own]))
        return view


class XMiniGrid(Adapter):
    """An environment and its parameters, from `xminigrid.make`."""

    def __init__(self, env: Any, params: EnvParams):
        self.env, self._params, self.default_params = env, params, Limit(params.max_steps)

    def observation_space(self, params: Limit) -> Space:
        from xminigrid.core.constants import NUM_COLORS, NUM_TILES

        def space(shape: Any) -> Space:
            if isinstance(shape, dict):  # as its wrappers give
                return spaces.Dict({name: space(x) for name, x in shape.items()})
            if len(shape := tuple(np.atleast_1d(shape).tolist())) == 3 and shape[-1] == 2:
                return MultiDiscrete(np.broadcast_to((NUM_TILES, NUM_COLORS), shape))
            return spaces.Box(-np.inf, np.inf, shape)

        return space(self.env.observation_shape(self._params))

    def action_space(self, params: Limit) -> Space:
        return spaces.Discrete(self.env.num_actions(self._params))

    def begin(self, key: Array, params: Limit) -> tuple[Obs, EnvState]:
        timestep = self.env.reset(self._own(params), key)
        return timestep.observation, timestep

    def advance(self, key: Array, state: Running, action: Array, params: Limit) -> Advanced:
        timestep = self.env.step(self._own(params), state.inner, action)
        ended = timestep.discount == 0
        info = {"success": ended & (timestep.reward > 0)}
        return timestep.observation, timestep, timestep.reward, ended, info

    def render(self, state: Running, params: Limit) -> np.ndarray:
        return self.env.render(self._params, state.inner)

    def _own(self, params: Limit) -> EnvParams:
        return self._params.replace(max_steps=params.max_steps_in_episode)


class Rulesets(Limit):
    """They are parameters, so that a million are not compiled into the program."""

    goals: Array = struct.field(default=None, metadata={"setting": False})
    rules: Array = struct.field(default=None, metadata={"setting": False})
    init_tiles: Array = struct.field(default=None, metadata={"setting": False})
    chosen: Array | int = struct.field(default=0, metadata={"setting": False})
    unseen: bool = struct.field(default=False, pytree_node=False, metadata={"setting": False})


class XLand(XMiniGrid):
    """An XLand world and a `Benchmark` of rulesets, for `Trials`. Evaluation has the last tenth."""

    def __init__(self, env: Any, params: EnvParams, benchmark: Any):
        super().__init__(env, params)
        if len(benchmark.goals) < 2:
            raise InputError("XLand needs two rulesets or more, as some are held back")
        arrays = benchmark.goals, benchmark.rules, benchmark.init_tiles
        self.default_params = Rulesets(params.max_steps, *arrays)

    def with_task(self, key: Array, params: Rulesets) -> Rulesets:
        count = len(params.goals)
        ends = (count * 9 // 10, count) if params.unseen else (0, count * 9 // 10)
        return params.replace(chosen=jax.random.randint(key, (), *ends))

    def evaluation_params(self, params: Rulesets) -> Rulesets:
        return params.replace(unseen=True)

    def _own(self, params: Any) -> EnvParams:
        from xminigrid.types import RuleSet

        goal, rules, tiles = (
            jnp.asarray(x)[params.chosen] for x in (params.goals, params.rules, params.init_tiles)
        )
        return super()._own(params).replace(ruleset=RuleSet(goal, rules, tiles))


def navix(
    name: str,
    observation: Annotated[View, "one of navix.observations"] = "symbolic",
    pocket: Annotated[bool, "show what the player carries"] = False,
    **own: object,
) -> Navix:
    import navix

    view = getattr(navix.observations, observation)
    return Navix(navix.make(name, observation_fn=view, **own), pocket)


def navix_names() -> list[str]:
    import navix

    return list(navix.registry())


def xminigrid(
    name: str,
    benchmark: Annotated[str | None, "XLand's set of rulesets, or empty for no goal"] = None,
    task: Annotated[int, "the ruleset's number in that set"] = 0,
    trial: Annotated[int, "episodes of a trial, for which a ruleset of that set is drawn"] = 0,
    **own: object,
) -> Adapter:
    import xminigrid

    env, params = xminigrid.make(name, **own)
    lacks_task, known = name.startswith("XLand") and "ruleset" not in own, ["empty"]
    if lacks_task:
        known = [*xminigrid.registered_benchmarks(), "empty"]
    if lacks_task and benchmark is None:
        raise InputError(
            f"{name} is a world without a task, in which nothing pays. Choose a set of tasks, as "
            f"env.benchmark={known[0]}, which xminigrid downloads, and one of them by env.task"
        )
    if benchmark not in (None, *known):
        raise unknown("env.benchmark", str(benchmark), known)
    if benchmark in (None, "empty"):
        if task or trial:
            given = f"env.task={task}" if task else f"env.trial={trial}"
            raise InputError(f"{given} needs an XLand name, and an env.benchmark of tasks")
        return XMiniGrid(env, params)

    if task and trial:
        raise InputError("env.trial draws a task for each trial, so it takes no env.task")
    tasks = xminigrid.load_benchmark(benchmark)
    if trial:
        return Trials(XLand(env, params, tasks), trial)
    if not 0 <= task < tasks.num_rulesets():
        raise InputError(f"env.task must be from 0 to {tasks.num_rulesets() - 1}, not {task}")
    return XMiniGrid(env, params.replace(ruleset=tasks.get_ruleset(task)))


def xminigrid_names() -> list[str]:
    import xminigrid

    return list(xminigrid.registered_environments())
