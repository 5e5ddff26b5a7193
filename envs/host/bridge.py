"""A batch of host environments behind one callback."""

import dataclasses
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.experimental import io_callback

from jaxrl.envs.host.player import Episode, Player
from jaxrl.errors import InputError
from jaxrl.utils import cores

__all__: list[str] = []

MAX_ENVS = 16_384

Factory = Callable[[], gymnasium.Env]


class HostParams(struct.PyTreeNode):
    """Chooses between the environments that train and those that evaluate."""

    evaluation: bool = struct.field(default=False, pytree_node=False, metadata={"setting": False})


class Host:
    """Gymnasium environments from `factory`, behind gymnax's `reset` and `step`.

    Under `vmap`, element i is host environment i, and a batched step is one callback, which
    `threads` share (by default one for each core). `info` names the numbers to pass on. The state
    is a counter: the environments cannot go back, so each state is good for one step.

    Evaluation has environments of its own, from `evaluation_factory` if that is given. Each plays
    one episode, and then waits. Use `with`, or `close`.
    """

    on_host = True

    def __init__(
        self,
        factory: Factory,
        info: Sequence[str] = (),
        threads: int | None = None,
        evaluation_factory: Factory | None = None,
    ):
        if threads is not None and not 1 <= threads <= 1024:
            raise InputError(f"threads must be from 1 to 1,024, not {threads}")
        self.info, self.threads = tuple(info), threads or cores()
        self.default_params = HostParams()
        self._fleets = [_Fleet(factory), _Fleet(evaluation_factory or factory, waits=True)]
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()  # so that `close` waits for a step under way
        self._error: BaseException | None = None
        self._halted = False
        self.not_finite: str | None = None  # what an environment gave as NaN or infinite, if any
        trial = Player(factory(), self.info)
        try:
            self._observations, self._actions = trial.env.observation_space, trial.env.action_space
            self._obs = trial.check()
            self.max_episode_steps = trial.env.spec and trial.env.spec.max_episode_steps
        finally:
            trial.env.close()

    def observation_space(self, params: HostParams) -> Any:
        return self._observations

    def action_space(self, params: HostParams) -> Any:
        return self._actions

    def evaluation_params(self, params: HostParams) -> HostParams:
        return params.replace(evaluation=True)

    def reset(self, key: Array, params: HostParams | None = None) -> tuple[Array, Array]:
        """Returns the first observation and the state."""
        fleet = self._fleets[bool(params and params.evaluation)]
        shapes = (self._obs, jax.ShapeDtypeStruct((), np.uint32))
        return self._call(partial(self._reset, fleet), shapes, _seed(key))

    def step(self, key: Array, state: Array, action: Any, params: HostParams | None = None) -> Any:
        """Returns `obs, state, reward, terminated, truncated, info`, having reset if it ended."""
        fleet = self._fleets[bool(params and params.evaluation)]
        number, flag = (jax.ShapeDtypeStruct((), kind) for kind in (np.float32, bool))
        numbers = jax.ShapeDtypeStruct((len(self.info),), np.float32)
        shapes = (self._obs, number, flag, flag, self._obs, numbers, jax.typeof(state))
        obs, reward, terminated, truncated, final, values, state = self._call(
            partial(self._step, fleet), shapes, _seed(key), state, jnp.asarray(action)
        )
        info = {"final_observation": final, **dict(zip(self.info, values, strict=True))}
        return obs, state, reward, terminated, truncated, info

    def evaluated(self) -> list[Episode]:
        """Returns the episodes of the last evaluation."""
        return [player.episode for player in self._fleets[1].players]

    def history(self) -> dict[str, Any]:
        """Returns where training's environments stand, for JSON. Emulators cannot be saved."""
        fleet = self._fleets[0]
        episodes = fleet.pending or [player.episode for player in fleet.players]
        return {"clock": fleet.clock, "episodes": [[x.seed, x.actions[:]] for x in episodes]}

    def restore(self, history: dict[str, Any], observations: Any = None) -> None:
        """Has the next step first replay a `history`, and warn unless that gives `observations`."""
        fleet = self._fleets[0]
        fleet.clock, fleet.pending = history["clock"], [Episode(*x) for x in history["episodes"]]
        fleet.expected = observations

    def run(self, function: Callable, *arguments: Any) -> Any:
        """Returns what a compiled function gives. An environment's error is raised as itself."""
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments)):
            return function(*arguments)
        self._halted, self._error = False, None
        with ThreadPoolExecutor(1) as runner:  # a thread that waits in XLA hears no Ctrl-C
            try:
                return runner.submit(lambda: jax.block_until_ready(function(*arguments))).result()
            except KeyboardInterrupt:
                self._halted = True
                raise
            except Exception:
                self._raise_own()
                raise

    def close(self) -> None:
        """Stops the threads and closes each environment, once. A later step makes new ones."""
        with self._lock, ExitStack() as exits:
            fleet = self._fleets[0]
            seen = fleet.expected if fleet.pending else [player.obs for player in fleet.players]
            self.restore(self.history(), seen)
            for fleet in self._fleets:
                while fleet.players:
                    exits.callback(fleet.players.pop().env.close)
            if self._pool is not None:
                self._pool.shutdown()
                self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.close()
        if isinstance(error, Exception):
            self._raise_own()

    def _raise_own(self) -> None:
        """Raises the environment's error, of which JAX has kept only the text."""
        error, self._error = self._error, None
        if error is not None:
            raise error from error.__cause__

    def _call(self, function: Callable, shapes: Any, *arguments: Array) -> Any:
        """Returns `function(*arguments)` from the host, which sees every `vmap` as one axis."""

        def on_host(*arguments: Array) -> Any:
            lanes = arguments[0].shape
            flat = [
                np.asarray(x).reshape(math.prod(lanes), *x.shape[len(lanes) :]) for x in arguments
            ]
            try:
                if self._halted:
                    self._halted = False
                    raise KeyboardInterrupt
                with self._lock:
                    rows = function(*flat)
                return [
                    np.array(column, like.dtype).reshape(lanes + like.shape)
                    for column, like in zip(zip(*rows, strict=True), shapes, strict=True)
                ]
            except BaseException as error:
                self._error = error
                raise

        @jax.custom_batching.custom_vmap
        def call(*arguments: Array) -> Any:
            if (size := arguments[0].size) > MAX_ENVS:
                raise InputError(f"the host steps up to {MAX_ENVS:,} environments, not {size:,}")
            out = [jax.ShapeDtypeStruct(arguments[0].shape + x.shape, x.dtype) for x in shapes]
            return tuple(io_callback(on_host, out, *arguments))

        @call.def_vmap
        def over_lanes(size: int, batched: Sequence[bool], *arguments: Array) -> Any:
            wide = (
                x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
                for x, has_axis in zip(arguments, batched, strict=True)
            )
            return call(*wide), (True,) * len(shapes)

        return call(*arguments)

    # What follows runs on the host, and never calls JAX.

    def _reset(self, fleet: "_Fleet", seeds: np.ndarray) -> list[Any]:
        fleet.pending = []
        self._resize(fleet, len(seeds))
        clock = fleet.tick()
        return self._each(lambda i: (fleet.players[i].reset(int(seeds[i])), clock), len(seeds))

    def _step(self, fleet: "_Fleet", seeds: np.ndarray, clocks: Any, actions: Any) -> list[Any]:
        size = len(seeds)
        if (clocks != fleet.clock).any() or size != len(fleet.pending or fleet.players):
            raise InputError(
                "a host environment got an old state: it cannot go back, so use each state once, "
                "for the whole batch that was reset"
            )
        if episodes := fleet.pending:
            self._resize(fleet, size)
            self._each(lambda i: fleet.players[i].replay(episodes[i]), size)
            fleet.pending = []
            fleet.compare()
        clock = fleet.tick()

        def step(i: int) -> Any:
            return *fleet.players[i].step(actions[i], None if fleet.waits else int(seeds[i])), clock

        rows = self._each(step, size)
        for name, at in (("an observation", 4), ("a reward", 1)):
            if (
                np.asarray(rows[0][at]).dtype.kind == "f"
                and not np.isfinite([x[at] for x in rows]).all()
            ):
                self.not_finite = name
        return rows

    def _resize(self, fleet: "_Fleet", size: int) -> None:
        while len(fleet.players) > size:
            fleet.players.pop().env.close()
        missing = size - len(fleet.players)
        self._each(lambda _: fleet.players.append(Player(fleet.factory(), self.info)), missing)
        if len({id(player.env.unwrapped) for player in fleet.players}) < size:
            del fleet.players[1:]
            raise InputError("the factory must make a new environment each time that it is called")

    def _each(self, work: Callable[[int], Any], size: int) -> list[Any]:
        """Returns `work(i)` for each i, in order. A free thread takes the next."""
        results, queue = [None] * size, iter(range(size))

        def drain() -> None:
            for i in queue:
                try:
                    results[i] = work(i)
                except BaseException as error:
                    list(queue)  # the other threads stop too
                    error.add_note(f"in host environment {i}")
                    raise

        self._pool = self._pool or ThreadPoolExecutor(self.threads, "jaxrl-host")
        helpers = [self._pool.submit(drain) for _ in range(min(self.threads, size) - 1)]
        try:
            drain()
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()
        return results


@dataclasses.dataclass
class _Fleet:
    """Environments that step together."""

    factory: Factory
    waits: bool = False  # whether an ended episode is left as it is
    players: list[Player] = dataclasses.field(default_factory=list)
    pending: list[Episode] = dataclasses.field(default_factory=list)  # to be played again
    expected: Any = None  # the observations that they led to before
    clock: int = 0

    def compare(self) -> None:
        """Warns if playing the episodes again has led elsewhere."""
        if self.expected is None:
            return
        found = np.array([player.obs for player in self.players], float)
        gaps = np.abs(found - np.asarray(self.expected, float)).reshape(len(found), -1).max(1)
        if (gaps > 0).any():
            warnings.warn(
                f"the resume is not exact: played again from their seeds, {(gaps > 0).sum()} of "
                f"{len(gaps)} environments show other observations, by up to {gaps.max():.3g}. "
                "They keep something across resets, or have chance that the seed does not fix",
                stacklevel=1,
            )

    def tick(self) -> int:
        self.clock = (self.clock + 1) % 2**32
        return self.clock


def registered(name: str, threads: int | None = None, **arguments: Any) -> Host:
    """Returns the bridge to `gymnasium.make(name, **arguments)`."""
    try:
        return Host(partial(gymnasium.make, name, **arguments), (), threads)
    except (gymnasium.error.Error, ImportError) as error:
        advice = " Your module must be on PYTHONPATH." if isinstance(error, ImportError) else ""
        raise InputError(f"gymnasium:{name}: {error}{advice}") from error


def _seed(key: Array) -> Array:
    return jax.random.bits(key, dtype=jnp.uint32)
