"""One agent's training as the host drives it: compiled once, placed, and run in chunks."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl import rollout
from jaxrl.core import episode_metrics, value_scale
from jaxrl.core.loop import Algorithm
from jaxrl.core.state import State
from jaxrl.errors import InputError
from jaxrl.runtime import capacity, compiling, first_state, notebook, overlap, parallel
from jaxrl.types import Metrics

OUTLIER = 1e4  # times the largest reward of a usual rollout


def fit(
    agent: Algorithm,
    state: State,
    steps: float,
    callback: Callable[[State, Metrics], None] | None,
    log: Callable[[dict[str, float]], object] | None,
    devices: Sequence[jax.Device] | None,
    consume: bool,
) -> State:
    """Returns what `Agent.fit` does."""
    if len(state.envs.first) != agent.num_envs:
        raise InputError(
            f"the state has {len(state.envs.first)} environments, not num_envs={agent.num_envs}"
        )
    require_buffer(state)
    jax.eval_shape(first_state.init, agent, state.key, 0, None)  # checks any stage that is new
    updates, stopped = jax.device_get((state.updates, state.stopped))
    if stopped or 0 < updates >= agent.updates_for(steps):
        made = int(updates) * agent.num_envs * agent.num_steps
        cause = "has stopped" if stopped else f"has made {made:,}, and `steps` counts them too"
        warnings.warn(f"fit made no steps, as the state {cause}", stacklevel=3)
        return state
    each = chunks(agent, state, steps, devices, consume)
    with notebook.bar(agent.updates_for(steps), int(updates)) as show:
        for state, metrics in each:
            show(metrics)
            made = len(metrics.get("loss", ()))
            if log and made:
                log(row(agent, int(jax.device_get(state.updates)), metrics))
            if callback and (made or not metrics):
                callback(_copy(state.replace(buffer=None)).replace(buffer=state.buffer), metrics)
    state = gather(state)
    if jax.device_get(state.diverged):
        warnings.warn(why_diverged(agent, state), stacklevel=3)
    warn_of_outliers(state.value_scale)
    return state


@jax.jit
def _copy(state: State) -> State:
    return jax.tree.map(jnp.copy, state)


def require_buffer(state: State) -> None:
    if any(isinstance(x, Array) and x.is_deleted() for x in jax.tree.leaves(state.buffer)):
        raise InputError(
            "this state was kept from a callback, and training has since reused its replay buffer; "
            "save it in the callback, or copy it there with jax.tree.map(jnp.copy, state)"
        )


def chunks(
    agent: Algorithm,
    state: State,
    steps: float,
    devices: Sequence[jax.Device] | None,
    consume: bool = False,
) -> Iterator[tuple[State, Metrics]]:
    """Yields the state once the loop is compiled, with no metrics, and then after each chunk.

    The next chunk reuses a state's memory, so only the last may be kept. With `consume`, a
    replay buffer in the given state is reused too.
    """
    total = agent.updates_for(steps)
    updates, horizon, stopped = jax.device_get((state.updates, state.horizon, state.stopped))
    if updates >= total or stopped:
        return
    state = state.replace(horizon=np.asarray(horizon or total, horizon.dtype))
    if hasattr(agent.env, "has_lost") and agent.env.has_lost(state.envs.state):
        if updates:
            cause = "a VectorEnv's episodes are not stored, so training goes on with new ones"
            warnings.warn(cause, stacklevel=1)
        restarted = rollout.run(agent.env, first_state.restart, agent, state.replace(buffer=None))
        state = restarted.replace(buffer=state.buffer)
    train, placed, state, until = compile_chunk(agent, state, total, devices, consume)
    yield state, {}
    while updates < total and not stopped:
        before = int(updates)
        state, metrics = rollout.run(agent.env, train, placed, state, until)
        updates, stopped, metrics = jax.device_get((state.updates, state.stopped, metrics))
        yield state, {name: x[: updates - before] for name, x in metrics.items()}


def gather(state: State) -> State:
    """Returns the state on this process's default device. A buffer that is there is not copied."""
    if any(x.devices() != {jax.local_devices()[0]} for x in jax.tree.leaves(state.buffer)):
        return parallel.gather(state)
    buffer = jax.tree.map(lambda x: x.addressable_data(0), state.buffer)
    return parallel.gather(state.replace(buffer=None)).replace(buffer=buffer)


def why_diverged(agent: Algorithm, state: State) -> str:
    """Returns what made a state's next update not finite, and what to do about it."""
    if rollout.on_host(agent.env):
        faulty = agent.env.not_finite
    else:
        batch = jax.device_get(jax.jit(overlap.next_rollout)(agent, state)[1])
        parts = {"an observation": batch.obs, "a reward": batch.reward}
        parts["a next observation"] = batch.next_obs
        leaves = ((name, x) for name, part in parts.items() for x in jax.tree.leaves(part))
        faulty = next((name for name, x in leaves if not np.isfinite(x).all()), None)
    stopped = f"training stopped, as update {state.updates + 1} was not finite"
    if faulty:
        return f"{stopped}: the environment gave {faulty} that is NaN or infinite"
    return f"{stopped}; try a lower learning_rate"


def warn_of_outliers(scale: value_scale.ValueScale) -> None:
    """Tells of a reward that dwarfs the rest, in a run or a stack of them. It may be real."""
    largest, _ = np.reshape(jax.device_get(scale.largest), (-1, 2)).T
    _, paid, logs = np.reshape(jax.device_get(scale.sums), (-1, 3)).T
    usual = np.exp(logs / np.maximum(paid, 1))
    if (largest / usual).max() > OUTLIER:
        worst = (largest / usual).argmax()
        warnings.warn(
            f"one reward had the size {largest[worst]:.3g}, where a rollout's largest is usually "
            f"{usual[worst]:.3g}. Such an outlier drowns what the other rewards teach; if it is a "
            "fault of the environment, clip it there",
            stacklevel=3,
        )


def compile_chunk(
    agent: Algorithm,
    state: State,
    total: int,
    devices: Sequence[jax.Device] | None,
    consume: bool = False,
) -> tuple[Callable, Algorithm, State, Array]:
    """Returns a chunk of `train`, compiled, and its three arguments on the devices."""
    chunk, mesh = chunk_for(agent, int(jax.device_get(state.horizon))), mesh_for(agent, devices)
    split, whole = parallel.split(mesh), parallel.whole(mesh)
    state, buffer = state.replace(buffer=None), state.buffer
    placement = jax.tree.map(lambda _: whole, state).replace(envs=split)
    homes = jax.tree.map(lambda x: split if x.shape[:1] == (agent.num_envs,) else whole, buffer)
    if mesh.size == 1:
        buffer = jax.device_put(buffer if consume else jax.tree.map(jnp.copy, buffer), homes)
    else:
        buffer = parallel.place(buffer, homes)
    state = parallel.place(state, placement).replace(buffer=buffer)
    placement = placement.replace(buffer=homes)
    agent, until = jax.device_put((agent, total), whole if whole.is_fully_addressable else None)
    if agent.overlap:
        return overlap.compile_step(agent, state, mesh), agent, state, until
    placed = jax.jit(
        type(agent).train, static_argnums=2, donate_argnums=1, out_shardings=(placement, whole)
    )
    train = compiling.compile_for(mesh, placed.lower(agent, state, chunk, until))
    capacity.require(capacity.of_program(train), capacity.sizes(agent))
    return train, agent, state, until


def mesh_for(agent: Algorithm, devices: Sequence[jax.Device] | None = None) -> jax.sharding.Mesh:
    """Returns the most of `devices` that can share the environments, and each minibatch."""
    if rollout.on_host(agent.env):
        if jax.process_count() > 1:
            raise InputError("a host environment trains in one process")
        return parallel.mesh(jax.devices()[:1])
    units, sampled = agent.minibatch_units(agent.num_envs), bool(agent.sampler)

    def fits(count: int) -> bool:
        return agent.num_envs % count == 0 and (sampled or units // count % agent.minibatches == 0)

    sizes = f"num_envs={agent.num_envs} and minibatches={agent.minibatches}"
    return parallel.largest_mesh(fits, sizes, devices)


def chunk_for(agent: Algorithm, horizon: int) -> int:
    """Returns how many updates `fit` makes between two looks from the host.

    It follows from the horizon alone, so that a resumed run is cut as the first one was.
    """
    if rollout.on_host(agent.env):  # it is slow, and its steps cannot be undone
        return 1
    steps = 2**18 if jax.default_backend() == "cpu" else 2**23
    return max(1, min(horizon // 100, steps // (agent.num_envs * agent.num_steps), 256))


def row(agent: Algorithm, updates: int, metrics: Metrics) -> dict[str, float]:
    """Returns the episodes of the chunk that ends at `updates`, and each number's mean."""
    episodes = metrics["episodes"].sum(dtype=float)
    sums = {"return_sum": "return"} | episode_metrics.columns(metrics)
    means = {
        name: float(x.mean(dtype=float))
        for name, x in metrics.items()
        if x.ndim == 1 and name not in ("episodes", *sums)
    }
    found = {
        "update": updates,
        "env_steps": updates * agent.num_envs * agent.num_steps,
        "episodes": int(episodes),
        **{
            column: float(metrics[name].sum(dtype=float) / episodes) if episodes else math.nan
            for name, column in sums.items()
        },
        **means,
    }
    return found | episode_metrics.pooled(agent.env, agent.episode_metrics, found, "info.")
