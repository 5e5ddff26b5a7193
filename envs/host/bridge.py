"""A batch of host environments behind one callback."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from jax.experimental.buffer_callback import buffer_callback

from jaxrl.environment import Transition
from jaxrl.envs.host import forms
from jaxrl.envs.host.fleet import Fleet
from jaxrl.envs.host.player import Episode, Player, prepared
from jaxrl.errors import InputError
from jaxrl.types import Obs, Tree
from jaxrl.utils import cores

MAX_ENVS = 16_384

_DRAWN = {"render_mode": "rgb_array"}

Factory = Callable[[], gymnasium.Env]


class HostParams(struct.PyTreeNode):
    """Chooses between the environments that train and those that evaluate."""

    evaluation: bool = struct.field(default=False, pytree_node=False, metadata={"setting": False})


class Host:
    """Gymnasium environments from `factory`, behind gymnax's `reset` and `step`.

    Under `vmap`, element i is host environment i, and a batched step is one callback, which up to
    `threads` share (by default one for each core). `info` names the numbers to pass on. The state
    is a counter: the environments cannot go back, so each state is good for one step.

    A `Dict` or `Tuple` of observations stays a tree, and an `info["action_mask"]` joins the
    observation. Any other that is no `Box` or `Discrete` is flattened, which makes codes one-hot.
    `trees=False` flattens trees too and leaves that mask out, and `trees=True` flattens nothing.

    Evaluation has environments of its own, from `evaluation_factory` if that is given. Each plays
    one episode, and then waits. Use `with`, or `close`.
    """

    on_host = True
    idles = False  # whether an environment spends a step on each reset
    resets_singly = True  # whether it can begin a new episode in one environment alone
    _filming: Any = None
    _remake: Callable[..., "Host"] | None = (
        None  # gives its like with other `trees`, unless those were chosen
    )

    def __init__(
        self,
        factory: Factory,
        info: Sequence[str] = (),
        threads: int | None = None,
        evaluation_factory: Factory | None = None,
        *,
        trees: bool | None = None,
    ):
        if threads is not None and not 1 <= threads <= 1024:
            raise InputError(f"threads must be from 1 to 1,024, not {threads}")
        self.threads, env = threads or cores(), factory()
        try:
            wrap, keys = prepared(env, info, trees)
            Player(trial := wrap(env), keys).check()
            flattened = wrap is gymnasium.wrappers.FlattenObservation
            self.mask_of = forms.flat_mask(env.observation_space) if flattened else None
            self.max_episode_steps = env.spec and env.spec.max_episode_steps
        finally:
            env.close()

        if trees is None:
            self._remake = partial(Host, factory, info, threads, evaluation_factory)

        def fleet(factory: Factory, waits: bool) -> Fleet:
            return Fleet(lambda: Player(wrap(factory()), keys), self.threads, waits)

        self._filming = lambda: Player(wrap((evaluation_factory or factory)(**_DRAWN)), keys)
        fleets = fleet(factory, False), fleet(evaluation_factory or factory, True)
        self._begin(fleets, trial.observation_space, trial.action_space, keys)

    def _begin(self, fleets: tuple, observations: Any, actions: Any, info: Sequence[str]) -> None:
        self.info, self.default_params = tuple(info), HostParams()
        self._fleets, self._observations, self._actions = fleets, observations, actions
        self._obs = forms.shapes(observations)
        self._lock = threading.Lock()  # so that `close` waits for a step under way
        self._error: BaseException | None = None
        self._halted = False
        self.not_finite: str | None = None  # what an environment gave as NaN or infinite, if any

    def observation_space(self, params: HostParams) -> Any:
        return self._observations

    def action_space(self, params: HostParams) -> Any:
        return self._actions

    def evaluation_params(self, params: HostParams) -> HostParams:
        return params.replace(evaluation=True)

    def reset(self, key: Array, params: HostParams | None = None) -> tuple[Obs, Array]:
        """Returns the first observation and the state."""
        fleet = self._fleets[bool(params and params.evaluation)]
        shapes = (self._obs, jax.ShapeDtypeStruct((), np.uint32))
        return self._call(partial(self._reset, fleet), shapes, _seed(key))

    def step(
        self, key: Array, state: Array, action: Array, params: HostParams | None = None
    ) -> Transition:
        """Returns `obs, state, reward, terminated, truncated, info`, having reset if it ended."""
        fleet = self._fleets[bool(params and params.evaluation)]
        number, flag = (jax.ShapeDtypeStruct((), kind) for kind in (np.float32, bool))
        numbers = jax.ShapeDtypeStruct((len(self.info) + self.idles,), np.float32)
        shapes = (self._obs, number, flag, flag, self._obs, numbers, jax.typeof(state))
        obs, reward, terminated, truncated, final, values, state = self._call(
            partial(self._step, fleet),
            shapes,
            _seed(key),
            state,
            forms.joined(self._actions, action, jnp),
        )
        info = {"final_observation": final, **dict(zip(self.info, values, strict=False))}
        if self.idles:
            info["idle"] = values[-1] > 0
        return obs, state, reward, terminated, truncated, info

    def reset_if(self, due: Array, key: Array, state: Array) -> tuple[Obs, Array]:
        """Returns what `reset` does, in training. Unless it is `due`, the episode goes on."""
        return self._call(self._reset_due, (self._obs, jax.typeof(state)), _seed(key), state, due)

    def evaluated(self) -> list[Episode]:
        """Returns the episodes of the last evaluation."""
        return [player.episode for player in self._fleets[1].players]

    def filming(self) -> Player:
        """Returns one more environment, which draws itself."""
        try:
            return self._filming()
        except TypeError as error:
            raise InputError(
                'this environment cannot draw itself, as it takes no render_mode="rgb_array"; '
                "those of gymnasium:NAME do, and so Atari's as gymnasium:ALE/Pong-v5"
            ) from error

    def history(self) -> dict[str, Any]:
        """Returns where training's environments stand, for JSON. Emulators cannot be saved."""
        return self._fleets[0].history()

    def restore(self, history: dict[str, Any], observations: Obs = None) -> None:
        """Has the next step first replay a `history`, and warn unless that gives `observations`."""
        self._fleets[0].restore(history, observations)

    def run(self, function: Callable[..., Tree], *arguments: object) -> Tree:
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
            for fleet in self._fleets:
                exits.callback(fleet.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()
        if isinstance(error, Exception):
            self._raise_own()

    def _raise_own(self) -> None:
        """Raises the environment's error, of which JAX has kept only the text."""
        error, self._error = self._error, None
        if error is not None:
            raise error from error.__cause__

    def _check_size(self, size: int) -> None:
        if size > MAX_ENVS:
            raise InputError(f"the host steps up to {MAX_ENVS:,} environments, not {size:,}")

    def _call(self, function: Callable, shapes: Any, *arguments: Array) -> Any:
        """Returns `function(*arguments)` from the host, which sees every `vmap` as one axis."""
        likes, structure = jax.tree.flatten(shapes)

        def in_place(_: object, buffers: Sequence, *given: object) -> None:
            try:
                if self._halted:
                    self._halted = False
                    raise KeyboardInterrupt
                with self._lock:
                    found = jax.tree.leaves(function(*map(np.asarray, given)))
                for buffer, x in zip(buffers, found, strict=True):
                    if x.size:
                        np.asarray(buffer)[...] = x.reshape(buffer.shape)
            except BaseException as error:
                self._error = error
                raise

        def on_host(*given: np.ndarray) -> list[np.ndarray]:
            buffers = [np.empty((len(given[0]), *x.shape), x.dtype) for x in likes]
            in_place(None, buffers, *given)
            return buffers

        @jax.custom_batching.custom_vmap
        def call(*arguments: Array) -> tuple[Array, ...]:
            axes, size = arguments[0].shape, arguments[0].size
            self._check_size(size)
            flat = [x.reshape(size, *x.shape[len(axes) :]) for x in arguments]
            out = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in likes]
            if jax.default_backend() == "cpu":  # where it takes a tenth of the time
                found = buffer_callback(in_place, out, has_side_effect=True)(*flat)
            else:
                found = io_callback(on_host, out, *flat)
            return tuple(x.reshape(axes + x.shape[1:]) for x in found)

        @call.def_vmap
        def batched_call(size: int, batched: Sequence[bool], *arguments: Array) -> tuple:
            wide = (
                x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
                for x, has_axis in zip(arguments, batched, strict=True)
            )
            return call(*wide), (True,) * len(likes)

        return jax.tree.unflatten(structure, call(*arguments))

    # What follows runs on the host, and never calls JAX.

    def _reset(self, fleet: Fleet, seeds: np.ndarray) -> tuple[Obs, np.ndarray]:
        return fleet.reset(seeds), _tick(fleet, len(seeds))

    def _reset_due(self, seeds: np.ndarray, clocks: np.ndarray, due: np.ndarray) -> tuple:
        blank = jax.tree.map(lambda x: np.zeros((len(due), *x.shape), x.dtype), self._obs)
        return forms.replaced(blank, due, self._fleets[0].reset_some(seeds, due)), clocks

    def _step(
        self, fleet: Fleet, seeds: np.ndarray, clocks: np.ndarray, actions: np.ndarray
    ) -> tuple:
        if clocks.tolist() != [fleet.clock] * fleet.size:
            raise InputError(
                "a host environment got an old state: it cannot go back, so use each state once, "
                "for the whole batch that was reset"
            )
        clocks, found = _tick(fleet, len(seeds)), fleet.step(seeds, actions)
        _, reward, terminated, _, final, _ = found
        seen = forms.rows(final, ~terminated) if terminated.any() else final  # an ending may be NaN
        for name, part in (("an observation", seen), ("a reward", reward)):
            for x in jax.tree.leaves(part):
                if x.dtype.kind == "f" and np.count_nonzero(np.isfinite(x)) < x.size:
                    self.not_finite = name
        return *found, clocks


def _tick(fleet: Fleet, size: int) -> np.ndarray:
    fleet.clock = (fleet.clock + 1) % 2**32
    return np.full(size, fleet.clock, np.uint32)


def _seed(key: Array) -> Array:
    return jax.random.bits(key, dtype=jnp.uint32)
