"""`Agent.step` as two programs, so that a host environment steps on during the update."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.sharding import Mesh

import jaxrl
from jaxrl import loop
from jaxrl.learning import stores
from jaxrl.runtime import capacity, parallel
from jaxrl.stages.protocol import Metrics
from jaxrl.state import State

__all__: list[str] = []


def compile_step(agent: "jaxrl.Agent", state: State, mesh: Mesh) -> Callable:
    """Returns what stands for a compiled `train` of one update."""
    state, store = stores.split(agent, state)
    collect = parallel.compile_for(mesh, jax.jit(loop.collect).lower(agent, state))
    learn = parallel.compile_for(mesh, jax.jit(_learn, donate_argnums=2).lower(agent, state, store))
    capacity.require(sum(map(capacity.of_program, (collect, learn))), capacity.sizes(agent))

    def train(agent: "jaxrl.Agent", state: State, _: Any) -> tuple[State, Metrics]:
        state, store = stores.split(agent, state)
        with ThreadPoolExecutor(1) as learner:
            learned = learner.submit(lambda: jax.block_until_ready(learn(agent, state, store)))
            envs, batch = jax.block_until_ready(collect(agent, state))
            new, metrics = learned.result()
        return new.replace(envs=envs, pending=batch), metrics

    return train


def _learn(agent: "jaxrl.Agent", state: State, store: stores.Store) -> tuple[State, Metrics]:
    new, metrics = loop.learn(agent, stores.join(state, store), state.envs, state.pending)
    return new.replace(pending=None), jax.tree.map(lambda x: x[None], metrics)
