"""The agent as the host sees it: settings, fitting, sweeping, evaluating and saving."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl import rollout
from jaxrl.errors import InputError, unknown
from jaxrl.loop import Loop, State
from jaxrl.rollout import Policy
from jaxrl.runtime import capacity, checkpoint, parallel, settings, sweeps
from jaxrl.stages.protocol import Metrics, Params, Stage

__all__: list[str] = []


class Agent(Loop):
    """An environment, a network, stages and settings. It is immutable: `State` holds the rest.

    Floats and `env_params` are pytree leaves, and change without compiling again. The fields,
    `step` and `train` are in `Loop`.
    """

    def init(self, key: Array, steps: float = 0) -> State:
        """Returns a fresh state. The rate decays over `steps`, or if 0 over those of `fit`."""
        self.check()
        return rollout.run(self.env, self._init, key, self.updates_for(steps))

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
        Steps are counted as `state.updates` × `num_envs` × `num_steps`.
        """
        self.check()
        state = key_or_state if isinstance(key_or_state, State) else self.init(key_or_state)
        if len(state.envs.first) != self.num_envs:
            raise InputError(
                f"the state has {len(state.envs.first)} environments, not num_envs={self.num_envs}"
            )
        total = self.updates_for(steps)
        updates, horizon, stopped = jax.device_get((state.updates, state.horizon, state.stopped))
        if updates >= total or stopped:
            return state

        state = state.replace(horizon=np.int32(horizon or total))
        train, agent, state, until = self._compile(state, total, devices)
        if callback:
            callback(_copy(state), {})
        while updates < total and not stopped:
            before = int(updates)
            state, metrics = rollout.run(self.env, train, agent, state, until)
            updates, stopped, metrics = jax.device_get((state.updates, state.stopped, metrics))
            metrics = {name: x[: updates - before] for name, x in metrics.items()}
            if log and updates > before:
                log(self._row(int(updates), metrics))
            if callback and updates > before:
                callback(_copy(state), metrics)
        if not callback and jax.device_get(state.diverged):
            warnings.warn(f"training stopped: update {updates + 1} was not finite", stacklevel=2)
        return parallel.gather(state)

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
    ) -> sweeps.Runs:
        """Returns a run for each seed of each setting: those of `rows` × those of `grid`.

        Seed i is `set(row).fit(jax.random.fold_in(key, i), steps)`, to rounding. Floats share one
        program, and each static value costs another. `slots` runs train at a time, spread over
        `devices`. `keep` is traced, and says what stays of a finished run. `callback` gets a
        run's index and a chunk's metrics, `[updates]`.
        """
        table = sweeps.table(grid, rows)
        plan = sweeps.Plan([self.set(row) for row in table], key, seeds)
        return sweeps.sweep(plan, table, steps, slots, keep, callback, parallel.mesh(devices))

    def policy(self, state: State, greedy: bool = True) -> Policy:
        """Returns `(key, carry, obs, first) -> (carry, action, log_prob, value)`, all `[B, ...]`.

        It takes raw observations, and plays the likeliest action if `greedy`. Begin with
        `initial_carry(B)`. Continuous actions are not clipped to the environment's bounds.
        """

        def policy_of(params: Params) -> Policy:
            played = state.replace(params=state.params | {"policy": params})
            return self._policy(played, lambda key, x: x.mode() if greedy else x.sample(key))

        offers = (stage.policy(ctx, policy_of) for stage, ctx in self._contexts(state, state.key))
        return next(filter(None, offers), policy_of(state.params["policy"]))

    def evaluate(self, state: State, key: Array, episodes: int = 128, greedy: bool = True) -> Array:
        """Returns the returns of fresh episodes, `[episodes]`.

        An environment that holds tasks back from training gives them by `evaluation_params`.
        """
        return rollout.run(self.env, self._evaluate, state, key, episodes, greedy)

    @partial(jax.jit, static_argnames=("episodes", "greedy"))
    def _evaluate(self, state: State, key: Array, episodes: int, greedy: bool) -> Array:
        params = getattr(self.env, "evaluation_params", lambda params: params)(self.env_params)
        policy, carry = self.policy(state, greedy), self.initial_carry(episodes)
        return rollout.evaluate(self.env, params, policy, key, episodes, carry)

    def updates_for(self, steps: float) -> int:
        """Returns how many updates it takes to make at least `steps` environment steps."""
        size = self.num_envs * self.num_steps
        if not 0 <= steps / size < 2**31 - 1:
            raise InputError(f"steps must be from 0 to {size * 2.0**31:.3g}, not {steps:g}")
        return math.ceil(steps / size)

    def _compile(self, state: State, total: int, devices: Sequence[jax.Device] | None) -> Any:
        """Returns a chunk of `train`, compiled, and its three arguments on the devices."""
        chunk, mesh = self._chunk_for(int(jax.device_get(state.horizon))), self._mesh(devices)
        split, whole = parallel.split(mesh), parallel.whole(mesh)
        placement = jax.tree.map(lambda _: whole, state).replace(
            envs=split, reward_scale=state.reward_scale.replace(discounted=split, moments=whole)
        )
        state = parallel.place(state, placement)
        agent, until = jax.device_put((self, total), whole if whole.is_fully_addressable else None)
        # Each chunk reuses the last one's memory. A callback may keep its state, so it gets a copy.
        placed = jax.jit(
            type(self).train, static_argnums=2, donate_argnums=1, out_shardings=(placement, whole)
        )
        train = parallel.compile_for(mesh, placed.lower(agent, state, chunk, until))
        capacity.require(capacity.of_program(train), self._sizes())
        return train, agent, state, until

    def _row(self, updates: int, metrics: Metrics) -> dict[str, float]:
        """Returns the episodes of the chunk that ends at `updates`, and each number's mean."""
        episodes, total = (metrics[name].sum(dtype=float) for name in ("episodes", "return_sum"))
        means = {
            name: float(x.mean(dtype=float))
            for name, x in metrics.items()
            if x.ndim == 1 and name not in ("episodes", "return_sum")
        }
        return {
            "update": updates,
            "env_steps": updates * self.num_envs * self.num_steps,
            "episodes": int(episodes),
            "return": float(total / episodes) if episodes else math.nan,
            **means,
        }

    def _mesh(self, devices: Sequence[jax.Device] | None = None) -> jax.sharding.Mesh:
        """Returns the most of `devices` that can share the environments, and each minibatch."""
        if rollout.on_host(self.env):
            if jax.process_count() > 1:
                raise InputError("a host environment trains in one process")
            return parallel.mesh(jax.devices()[:1])
        units = self._units()

        def fits(count: int) -> bool:
            return self.num_envs % count == 0 and units // count % self.minibatches == 0

        sizes = f"num_envs={self.num_envs} and minibatches={self.minibatches}"
        return parallel.largest_mesh(fits, sizes, devices)

    def _chunk_for(self, horizon: int) -> int:
        """Returns how many updates `fit` makes between two looks from the host.

        It follows from the horizon alone, so that a resumed run is cut as the first one was.
        """
        if rollout.on_host(self.env):  # it is slow, and its steps cannot be undone
            return 1
        steps = 2**18 if jax.default_backend() == "cpu" else 2**23
        return max(1, min(horizon // 100, steps // (self.num_envs * self.num_steps), 256))

    def save(self, path: str | os.PathLike, state: State, note: dict | None = None) -> None:
        """Writes `state`, and a `note` for JSON, to the folder `path`. It keeps the last two."""
        history = {"history": self.env.history()} if rollout.on_host(self.env) else {}
        checkpoint.save(path, state, (note or {}) | history)

    def load(self, path: str | os.PathLike) -> State:
        """Returns the state that an agent of the same shape saved in `path`."""
        state = checkpoint.load(path, jax.eval_shape(self.init, jax.random.key(0)))
        if rollout.on_host(self.env):
            self.env.restore(checkpoint.note(path)["history"])
        return state

    # Settings

    def settings(self) -> dict[str, Any]:
        """Returns every setting by the name that `set` takes."""
        parts = self._parts().items()
        return {k: v for prefix, part in parts for k, v in settings.read(part, prefix).items()}

    def set(self, values: Mapping[str, Any]) -> Self:
        """Returns the agent with settings changed, such as `{"lam": 0.9, "env.gravity": 9.0}`."""
        values, parts = dict(values), self._parts().items()
        known = [name for prefix, part in parts for name in settings.names(part, prefix)]
        for name in values:
            if name not in known:
                raise unknown("setting", name, known)
        agent, env_params, *stages = (settings.write(part, values, p) for p, part in parts)
        return agent.replace(env_params=env_params, stages=tuple(stages))

    def check(self) -> None:
        """Raises `InputError` if the settings cannot work. `init` and `fit` call it."""
        for prefix, part in self._parts().items():
            settings.check(part, prefix)
        if hasattr(self.env_params, "check"):
            self.env_params.check()
        if self.pause and rollout.on_host(self.env):
            raise InputError("pause cannot be set for a host environment, whose steps are final")
        self._check_minibatches(self.num_envs)

    def _parts(self) -> dict[str, Any]:
        """Returns what holds settings, by the prefix of their names."""
        parts = {"": self, "env.": self.env_params}
        for stage in self.stages:
            if not isinstance(stage, Stage):
                raise InputError(f"a stage must be an instance of a jaxrl.Stage, not {stage!r}")
            if f"{stage.name}." in parts or stage.name in ("policy", "network"):
                raise InputError(
                    f"the stage's name {stage.name!r} is taken; to use a stage twice, subclass it"
                )
            parts[f"{stage.name}."] = stage
        return parts


@jax.jit
def _copy(state: State) -> State:
    return jax.tree.map(jnp.copy, state)
