"""The agent: its settings, and all that a user does with one. `loop` has what it traces."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from flax.core import FrozenDict
from jax import Array

from jaxrl import loop, rollout
from jaxrl.errors import InputError
from jaxrl.learning import forward, minibatches, schedules, stores, warm_start
from jaxrl.learning.optimizers import Optimizer, adam
from jaxrl.networks import foreign
from jaxrl.rollout import Policy
from jaxrl.runtime import (
    contracts,
    evaluation,
    fitting,
    parallel,
    parts,
    plan,
    settings,
    storage,
    sweeps,
    unheeded,
)
from jaxrl.runtime.settings import setting
from jaxrl.stages.actor_critic import PPO
from jaxrl.stages.protocol import Metrics, Params, Stage
from jaxrl.state import State
from jaxrl.utils import select

__all__: list[str] = []


class Agent(struct.PyTreeNode):
    """An environment, a network, stages and settings. It is immutable: `State` holds the rest.

    `env_params`, and floats outside the network, are pytree leaves: they change without compiling.
    """

    env: Any = struct.field(pytree_node=False, metadata={"setting": False})
    env_params: Any = struct.field(metadata={"setting": False})
    network: nn.Module = struct.field(pytree_node=False)
    stages: tuple[Stage, ...] = struct.field(default=(PPO(),), metadata={"setting": False})
    optimizer: Optimizer = setting(adam, static=True)

    num_envs: int = setting(128, 1, static=True, help="environments that step together")
    num_steps: int = setting(32, 1, static=True, help="steps of each in a rollout")
    pause: bool = setting(False, static=True, help="an ended episode waits for the next rollout")
    normalize_obs: bool = setting(True, static=True, help="by running moments")
    normalize_reward: bool = setting(True, static=True, help="a critic learns in the returns' unit")

    gamma: float = setting(0.99, 0, 1, help="the discount for a step")
    lam: float = setting(0.95, 0, 1, help="GAE's λ")
    value_lam: float | None = setting(None, 0, 1, help="the value targets' λ, if not lam")
    n_step: int | None = setting(None, 1, static=True, help="n-step returns in place of GAE")

    epochs: int = setting(4, 1, static=True, help="passes over a rollout")
    minibatches: int = setting(8, 1, static=True, help="gradient steps in a pass")
    stale: bool = setting(False, static=True, help="each minibatch is an A3C worker")
    learning_rate: float = setting(1e-3, 0, help="the optimiser's, at the start")
    rate_floor: float = setting(0.05, 0, 1, help="the share of the rate that is left at the end")
    max_grad_norm: float | None = setting(0.5, 0, help="of the policy's gradient, or none")
    target_kl: float | None = setting(None, 0, unit="nats", help="an update ends past this change")

    scale_actions: bool | None = setting(
        None,
        static=True,
        kw_only=True,
        help="a Box from ±1 to its bounds; by default for an ActorCritic",
    )
    evaluation_steps: int | None = setting(
        None,
        1,
        kw_only=True,
        help="after which an evaluation cuts an episode; by default 120,000 or more",
    )
    episode_metrics: tuple[str, ...] | None = setting(
        None,
        static=True,
        kw_only=True,
        help="keys of info to average over episodes' ends; by default its numbers",
    )
    overlap: bool = setting(
        False, static=True, kw_only=True, help="a host environment steps on during each update"
    )
    stagger: bool = setting(
        True, static=True, kw_only=True, help="cut one early episode, so that they end out of step"
    )
    policy_delay: int = setting(
        1, 1, 16, static=True, kw_only=True, help="gradient steps for each that moves the policy"
    )
    # The step that passes `target_kl` is made, and is the last. By default it is left out.
    crosses_kl: bool = struct.field(False, default=False, kw_only=True, metadata={"setting": False})
    schedules: Mapping[str, Any] = struct.field(  # by the setting's name; `set` writes them
        default=FrozenDict(), kw_only=True, metadata={"setting": False}
    )

    def __post_init__(self) -> None:
        foreign.adopt(self, "network")

    def init(self, key: Array, steps: float = 0, *, start: State | None = None) -> State:
        """Returns a fresh state. The rate decays over `steps`, or if 0 over those of `fit`.

        It takes the weights and the normalization of any `start`, a trained state of an agent with
        the same network. Sizes, the environment's settings and the stages may differ.
        """
        self.check(steps)
        taken = None if start is None else warm_start.offered(self, start)
        return rollout.run(self.env, loop.init, self, key, self.updates_for(steps), taken)

    def step(self, state: State) -> tuple[State, Metrics]:
        """Returns the state after one rollout and one update, and their metrics.

        A rollout may end no episode, so the metrics hold `episodes` and `return_sum`, not a mean.
        """
        return loop.step(self, state)

    @partial(jax.jit, static_argnames="updates")
    def train(
        self, state: State, updates: int, until: Array | int | None = None
    ) -> tuple[State, Metrics]:
        """Returns the state after `updates` steps of the loop, and their metrics, `[updates]`.

        Steps that would take `state.updates` past `until` are undone, and their metrics are void.
        """

        def advance(state: State, _: None) -> tuple[State, Metrics]:
            new, metrics = self.step(state)
            if until is None:
                return new, metrics
            state, (new, store) = stores.split(self, state)[0], stores.split(self, new)
            return stores.join(select(state.updates < until, new, state), store), metrics

        return jax.lax.scan(advance, state, length=updates)

    def fit(
        self,
        key_or_state: Array | State,
        steps: float,
        callback: Callable[[State, Metrics], None] | None = None,
        *,
        log: Callable[[dict[str, float]], Any] | None = None,
        devices: Sequence[jax.Device] | None = None,
    ) -> State:
        """Returns the state once it has taken `steps` environment steps in all, or has stopped.

        Training runs in equal chunks. `callback` gets the state before the first, with no
        metrics, once the loop is compiled; and after each, with its metrics, `[updates]`.
        `log`, such as `wandb.log`, gets each chunk's `env_steps` and means as plain numbers.
        The environments are spread over `devices`, by default all, and gathered at the end.
        Steps are counted as `state.updates` × `num_envs` × `num_steps`. The callback may keep its
        state, but a replay buffer in it is not copied, and lasts only until the next chunk.
        """
        self.check(0 if isinstance(key_or_state, State) and key_or_state.horizon else steps)
        state = key_or_state if isinstance(key_or_state, State) else self.init(key_or_state)
        if len(state.envs.first) != self.num_envs:
            raise InputError(
                f"the state has {len(state.envs.first)} environments, not num_envs={self.num_envs}"
            )
        stores.require_alive(self, state)
        updates, stopped = jax.device_get((state.updates, state.stopped))
        if stopped or 0 < updates >= self.updates_for(steps):
            made = int(updates) * self.num_envs * self.num_steps
            cause = "has stopped" if stopped else f"has made {made:,}, and `steps` counts them too"
            warnings.warn(f"fit made no steps, as the state {cause}", stacklevel=2)
            return state
        chunks = fitting.chunks(self, state, steps, devices, state is not key_or_state)
        for state, metrics in chunks:
            made = len(metrics.get("loss", ()))
            if log and made:
                log(fitting.row(self, int(jax.device_get(state.updates)), metrics))
            if callback and (made or not metrics):
                light, store = stores.split(self, state)
                callback(stores.join(_copy(light), store), metrics)
        state = fitting.gather(self, state)
        if jax.device_get(state.diverged):
            warnings.warn(fitting.why_diverged(self, state), stacklevel=2)
        fitting.warn_of_outliers(state.value_scale)
        return state

    def sweep(
        self,
        key: Array,
        steps: float,
        seeds: int | Sequence[int] = 1,
        grid: Mapping[str, Iterable] | None = None,
        *,
        rows: Iterable[Mapping[str, Any]] | None = None,
        slots: int | None = None,
        keep: Callable[["Agent", State], Any] = lambda agent, state: state,
        callback: Callable[[int, Metrics], None] | None = None,
        devices: Sequence[jax.Device] | None = None,
        start: State | Sequence[State] | None = None,
    ) -> sweeps.Runs:
        """Returns a run for each seed of each setting: those of `rows` × those of `grid`.

        Seed i is `set(row).fit(jax.random.fold_in(key, i), steps)`, to rounding. Floats share one
        program, and each static value costs another. `slots` runs train at a time, spread over
        `devices`. `keep` is traced, and says what stays of a finished run. `callback` gets a
        run's index and a chunk's metrics, `[updates]`. `start` is as for `init`: one state for all
        runs, or one for each seed, or one for each run.
        """
        table = plan.table(grid, rows)
        runs = plan.Plan([self.set(row) for row in table], key, seeds, start)
        return sweeps.sweep(runs, table, steps, slots, keep, callback, parallel.mesh(devices))

    def policy(self, state: State, greedy: bool = True) -> Policy:
        """Returns `(key, carry, obs, first) -> (carry, action, log_prob, value)`, all `[B, ...]`.

        It takes raw observations, and plays the likeliest action if `greedy`. Begin with
        `initial_carry(B)`. Continuous actions are not clipped to the environment's bounds.
        """

        def choose(key: Array, dist: Any, _: Any) -> tuple[Array, Any]:
            action = dist.mode() if greedy else dist.sample(key)
            if state.truncates is not None:
                action = jnp.where(state.truncates, jnp.trunc(action), action)
            return action, dist

        def policy_of(params: Params) -> Policy:
            played = state.replace(params=state.params | {"policy": params})
            return forward.policy(present, played, choose)

        present = schedules.at(self, state)
        contexts = forward.contexts(present, state, state.key)
        offers = (stage.policy(ctx, policy_of) for stage, ctx in contexts)
        return next(filter(None, offers), policy_of(state.params["policy"]))

    def evaluate(self, state: State, key: Array, episodes: int = 128, greedy: bool = True) -> Array:
        """Returns the returns of fresh episodes, `[episodes]`.

        An environment that holds tasks back from training gives them by `evaluation_params`.
        """
        return self.play(state, key, episodes, greedy)["return"]

    def play(
        self, state: State, key: Array, episodes: int = 128, greedy: bool = True
    ) -> dict[str, Array]:
        """Returns the `return` and the `episode_metrics` of `evaluate`'s episodes, `[episodes]`."""
        state, _ = stores.split(self, state)
        found, cut = evaluation.in_rounds(self, state, key, episodes, greedy)
        rollout.warn_of_cuts(cut, episodes)
        return found

    def updates_for(self, steps: float) -> int:
        """Returns how many updates it takes to make at least `steps` environment steps."""
        size = self.num_envs * self.num_steps
        if not 0 <= steps / size < 2**31 - 1:
            raise InputError(f"steps must be from 0 to {size * 2.0**31:.3g}, not {steps:g}")
        return math.ceil(steps / size)

    def initial_carry(self, size: int) -> Any:
        """Returns the network's `initial_carry(size)`, or `()` if it has no such method."""
        return self.network.initial_carry(size) if hasattr(self.network, "initial_carry") else ()

    def save(self, path: str | os.PathLike, state: State, note: dict | None = None) -> None:
        """Writes `state`, and a `note` for JSON, to the folder `path`. It keeps the last two."""
        storage.save(self, path, state, note or {})

    def load(self, path: str | os.PathLike) -> State:
        """Returns the state saved in `path`. It refuses one that this agent would play wrongly."""
        return storage.load(self, path)

    # Settings

    def settings(self) -> dict[str, Any]:
        """Returns every setting by the name that `set` takes."""
        return parts.read(self) | schedules.described(self)

    def set(self, values: Mapping[str, Any]) -> Self:
        """Returns the agent with settings changed, such as `{"lam": 0.9, "env.gravity": 9.0}`.

        A float also takes a schedule: "0.05:0" goes linearly over the training, and a function,
        such as an Optax schedule, gets the environment steps made so far.
        """
        parts.require(self, values)
        return schedules.assign(self, values)

    def check(self, steps: float = 0) -> None:
        """Raises `InputError` if the settings cannot work, or not in a new training of `steps`."""
        contracts.environment(self.env)
        parts.require(self, self.schedules)
        for prefix, part in parts.of(self).items():
            settings.check(part, prefix)
        if hasattr(self.env_params, "check"):
            self.env_params.check()
        if self.pause and rollout.on_host(self.env):
            raise InputError("pause cannot be set for a host environment, whose steps are final")
        if self.overlap and not rollout.on_host(self.env):
            raise InputError("overlap is for a host environment; a JAX one gains nothing by it")
        if len(names := [stage.name for stage in stores.samplers(self)]) > 1:
            raise InputError(f"only one stage may have sample_batch, not {' and '.join(names)}")
        minibatches.check(self, self.num_envs)
        for stage in self.stages:
            contracts.hooks(stage, Stage)
        if steps:
            unheeded.refuse([self], steps)


@jax.jit
def _copy(state: State) -> State:
    return jax.tree.map(jnp.copy, state)
