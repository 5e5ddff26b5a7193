"""Brax and MuJoCo Playground. Their own wrappers go back to one fixed start; these draw anew."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.adapters.base import Adapter, Advanced, Limit, Running, like, one
from jaxrl.envs.lean_gymnax import spaces
from jaxrl.errors import InputError, unknown
from jaxrl.spaces import Space
from jaxrl.types import EnvState, Obs
from jaxrl.utils import map_named, named_leaves, select

Leaves = Annotated[tuple[str, ...], "leaves of the observation that only critics see"]
Randomize = Callable[..., tuple[Any, Any]]  # (model, rng=keys[N]) -> (N models, their in_axes)
PRIVILEGED = ("privileged_state",)  # the suites' name for readings that no real robot has
PRECISION = "highest"  # a GPU's default, TF32, is too coarse for the physics


class Brax(Adapter):
    """An environment from `brax.envs.get_environment`. `info` has each metric's sum so far.

    Only critics see the leaves `critic_only`: by default `privileged_state`, if there is one.
    `randomize` is what Brax's PPO takes as `randomization_fn`. It draws each episode's model.
    """

    expensive_reset = True  # it runs the physics once
    _MODEL = "sys"  # the attribute that holds it

    def __init__(
        self,
        env: Any,
        max_steps_in_episode: int = 1000,
        action_repeat: int = 1,
        *,
        critic_only: tuple[str, ...] = PRIVILEGED,
        randomize: Randomize | None = None,
    ):
        _refuse_wrappers(type(self).__name__, env)
        self.env, self._repeat, self._randomize = env, action_repeat, randomize
        self.default_params = Limit(max_steps_in_episode)
        leaves = getattr(self.observation_space(self.default_params), "spaces", {})
        for name in critic_only:
            if name not in (*leaves, *PRIVILEGED):
                raise unknown("leaf in env.critic_only", name, leaves or ["[]"])
        self.critic_only = tuple(name for name in critic_only if name in leaves)

    def observation_space(self, params: Limit) -> Space:
        def space(obs: Obs) -> Space:
            if isinstance(obs, dict):
                return spaces.Dict({name: space(x) for name, x in obs.items()})
            return spaces.Box(-np.inf, np.inf, obs.shape)

        return space(jax.eval_shape(self.reset, jax.random.key(0))[0])

    def action_space(self, params: Limit) -> Space:
        return spaces.Box(-1.0, 1.0, (self.env.action_size,))

    def nominal(self) -> Self:
        """Returns it with the task's own model."""
        if not self._randomize:  # a copy would compile again
            return self
        (same := copy.copy(self))._randomize = None
        return same

    def begin(self, key: Array, params: Limit) -> tuple[Obs, EnvState]:
        drawn = {}
        if self._randomize:
            key, own = jax.random.split(key)
            models, axes = self._randomize(getattr(self.env.unwrapped, self._MODEL), rng=own[None])
            varied: dict[str, Any] = named_leaves(axes)
            drawn = {
                k: jnp.take(x, 0, varied[k]) for k, x in named_leaves(models).items() if k in varied
            }
        with self._physics(drawn):
            state = self.env.reset(key)
        return state.obs, (state, jax.tree.map(jnp.zeros_like, state.metrics), drawn)

    def advance(self, key: Array, state: Running, action: Array, params: Limit) -> Advanced:
        going, reward, ended = self._once(state.inner, action)
        for _ in range(self._repeat - 1):  # what follows an ending is no part of the episode
            later, more, ends = self._once(going, action)
            going, reward = select(ended, (going, reward), (later, reward + more))
            ended |= ends
        inner, sums, _ = going
        return inner.obs, going, reward, ended, sums

    def _once(self, going: EnvState, action: Array) -> tuple[EnvState, Array, Array]:
        """Returns the state after one of the suite's steps, the reward and the end."""
        inner, sums, drawn = jax.tree.map(
            lambda x: x, going
        )  # a copy: steps write into their dicts
        with self._physics(drawn):
            inner = self.env.step(inner, action)
        reward, ended = one("reward", inner.reward), one("done", inner.done) != 0
        inner = inner.replace(metrics={name: inner.metrics[name] for name in sums})
        sums = {name: x + inner.metrics[name] for name, x in sums.items()}
        return jax.tree.map(like, (inner, sums, drawn), going), reward, ended

    @contextmanager
    def _physics(self, drawn: dict[str, Array]) -> Iterator[None]:
        """While it is traced, the task's model has the arrays that were `drawn`."""
        with ExitStack() as exits:
            exits.enter_context(jax.default_matmul_precision(PRECISION))
            if drawn:
                model = getattr(task := self.env.unwrapped, self._MODEL)
                exits.callback(setattr, task, self._MODEL, model)
                setattr(task, self._MODEL, map_named(drawn.get, model))
            yield


class Playground(Brax):
    """An environment from `mujoco_playground.registry.load`, with its own limit and repeat."""

    _MODEL = "_mjx_model"

    def __init__(
        self,
        env: Any,
        *,
        critic_only: tuple[str, ...] = PRIVILEGED,
        randomize: Randomize | None = None,
    ):
        config = env.unwrapped._config
        steps = config.episode_length // config.action_repeat
        super().__init__(
            env, steps, config.action_repeat, critic_only=critic_only, randomize=randomize
        )


def _refuse_wrappers(adapter: str, env: Any) -> None:
    """Refuses those that batch, limit or reset. One that randomizes says so, wherever it lies."""
    names = []
    while hasattr(env, "env"):
        names.append(type(env).__name__)
        env = env.env
    for name in names:
        if "Randomization" in name and name.endswith("VmapWrapper"):
            raise InputError(
                f"{adapter} cannot take {name}, which holds a fixed batch of models. Give it "
                "env.unwrapped, and the function as randomize="
            )
    for name in names:
        if name.endswith(("AutoResetWrapper", "EpisodeWrapper", "VmapWrapper")):
            raise InputError(f"{adapter} does the work of {name} itself; give it env.unwrapped")


def brax(name: str, critic_only: Leaves = PRIVILEGED, **own: object) -> Brax:
    from brax import envs

    return Brax(envs.get_environment(name, **own), critic_only=critic_only)


def brax_names() -> list[str]:
    from brax import envs

    return list(envs._envs)


def playground(
    name: str,
    critic_only: Leaves = PRIVILEGED,
    randomize: Annotated[bool, "draw each episode's model by the task's own function"] = False,
    **own: object,
) -> Playground:
    from mujoco_playground import registry

    function = registry.get_domain_randomizer(name) if randomize else None
    if randomize and function is None:
        raise InputError(
            f"Playground has no randomizing function for {name}; give your own, as "
            "Playground(env, randomize=function)"
        )
    # A task that has the choice takes Warp, whose arrays are not one for each environment.
    impl = {"impl": "jax"} if "impl" in registry.get_default_config(name) else {}
    env = registry.load(name, config_overrides=impl | own)
    return Playground(env, critic_only=critic_only, randomize=function)


def playground_names() -> list[str]:
    from mujoco_playground import registry

    return list(registry.ALL_ENVS)
