"""All that a user does with an agent. `core/loop.py` has the algorithm itself."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import jax
from flax import struct
from flax.core import FrozenDict
from jax import Array

from jaxrl import rollout
from jaxrl.core import draws, parts, schedules, worlds
from jaxrl.core.definition import NO_SETTING, Optimizer
from jaxrl.core.loop import Algorithm
from jaxrl.core.stage import Stage
from jaxrl.core.state import State
from jaxrl.core.updater import Updater
from jaxrl.networks import foreign
from jaxrl.runtime import (
    compiling,
    evaluation,
    first_state,
    fitting,
    notebook,
    parallel,
    plan,
    refusals,
    storage,
    sweeps,
    warm_start,
)
from jaxrl.runtime.arrays import Arrays
from jaxrl.stages.actor_critic import PPO
from jaxrl.types import Metrics, Policy
from jaxrl.updaters import delayed, fused, optimizers, packed, plain, stale


class Agent(Algorithm):
    """An environment, a network, stages and settings. It is immutable: `State` holds the rest.

    `Agent(env, env_params, network, stages, **settings)` makes one that `make_agent` does not,
    and `agent.replace(stages=...)` returns one with another of those, or another `optimizer`.

    `env_params`, and floats outside the network, are pytree leaves: they change without compiling.
    """

    stages: tuple[Stage, ...] = struct.field(default=(PPO(),), metadata=NO_SETTING)
    optimizer: Optimizer = struct.field(default=optimizers.adam, pytree_node=False)

    def __post_init__(self) -> None:
        foreign.adopt(self, "network")

    def __repr__(self) -> str:
        return notebook.described(self)

    @property
    def updater(self) -> Updater:
        """What takes the gradient steps: the one that the settings ask for, on packed weights."""
        chosen: Updater = stale.stale if self.stale else plain.plain
        if self.policy_delay > 1:
            chosen = partial(delayed.delayed, self.policy_delay)
        if self.optimizer is optimizers.adam and getattr(self.network, "uses_kernels", False):
            chosen = partial(fused.fused, chosen)
        return partial(packed.packed, chosen, self.optimizer in optimizers.ELEMENTWISE)

    def init(self, key: Array, steps: float = 0, *, start: State | Arrays | None = None) -> State:
        """Returns a fresh state, whose learning rate and schedules will run over `steps`.

        If `steps` is 0, they run over the steps that `fit` is given.

        It takes the weights and the normalization of any `start`, a trained state of an agent with
        the same network. Sizes, the environment's settings and the stages may differ.
        """
        self.check(steps)
        taken = None if start is None else warm_start.offered(self, start)
        init = compiling.outermost(first_state.init)
        return rollout.run(self.env, init, self, key, self.updates_for(steps), taken)

    def fit(
        self,
        key_or_state: Array | State,
        steps: float,
        callback: Callable[[State, Metrics], None] | None = None,
        *,
        log: Callable[[dict[str, float]], object] | None = None,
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
        worlds.require_same(self.draws, state.envs.state)
        return fitting.fit(self, state, steps, callback, log, devices, state is not key_or_state)

    def sweep(
        self,
        key: Array,
        steps: float,
        seeds: int | Sequence[int] = 1,
        grid: Mapping[str, Iterable] | None = None,
        *,
        rows: Iterable[Mapping[str, object]] | None = None,
        slots: int | None = None,
        keep: Callable[[Self, State], object] = lambda agent, state: state,
        callback: Callable[[int, Metrics], None] | None = None,
        devices: Sequence[jax.Device] | None = None,
        start: State | Sequence[State] | None = None,
    ) -> sweeps.Runs[Self]:
        """Returns a run for each seed of each setting: those of `rows` × those of `grid`.

        `seeds` is their number, or a list of them.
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
        return evaluation.policy(self, state, greedy)

    def evaluate(self, state: State, key: Array, episodes: int = 128, greedy: bool = True) -> Array:
        """Returns the returns of fresh episodes, `[episodes]`.

        An environment that holds tasks back from training gives them by `evaluation_params`.
        """
        return self.play(state, key, episodes, greedy)["return"]

    def play(self, state: State, key: Array, episodes: int = 128, greedy: bool = True) -> Metrics:
        """Returns the `return` and the `episode_metrics` of `evaluate`'s episodes, `[episodes]`."""
        state = state.replace(buffer=None)
        found, cut = evaluation.in_rounds(self, state, key, episodes, greedy)
        rollout.warn_of_cuts(cut, episodes)
        return found

    def save(self, path: str | os.PathLike, state: State, note: dict | None = None) -> None:
        """Writes `state`, and a `note` for JSON, to the folder `path`. It keeps the last two."""
        storage.save(self, path, state, note or {})

    def load(self, path: str | os.PathLike) -> State:
        """Returns the state saved in `path`. It must be that of an agent like this one.

        Other stages or sizes are refused, as are other activations or normalization.
        """
        return storage.load(self, path)[0]

    # Settings

    def settings(self) -> dict[str, Any]:
        """Returns every setting by the name that `set` takes."""
        drawn = {name: str(x) for name, x in self.draws.items()}
        return parts.read(self) | schedules.described(self) | drawn

    def set(self, values: Mapping[str, object]) -> Self:
        """Returns the agent with settings changed, such as `{"lam": 0.9, "env.gravity": 9.0}`.

        A float also takes a schedule: "0.05:0" goes linearly over the training, and a function,
        such as an Optax schedule, gets the environment steps made so far. An environment's
        parameter also takes "uniform:8:12" or "loguniform:1:9", to be drawn for each episode.
        """
        parts.require(self, values)
        fixed = {name: x for name, x in values.items() if not draws.is_draw(x)}
        if values.get("n_step") is not None:  # it replaces GAE, with any λ of a preset or a recipe
            fixed = {"lam": Agent.lam} | fixed
        return draws.assign(schedules.assign(self, fixed), values)

    def nominal(self) -> Self:
        """Returns the agent without domain randomization, as for an evaluation."""
        env = self.env.nominal() if hasattr(self.env, "nominal") else self.env
        return self.replace(env=env, draws=FrozenDict())

    def check(self, steps: float = 0) -> None:
        """Raises `InputError` if the settings cannot work, or not in a new training of `steps`."""
        refusals.impossible(self)
        if steps:
            refusals.pointless([self], steps)
