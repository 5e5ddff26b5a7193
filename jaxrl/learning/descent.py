"""The gradient steps of an update: epochs of minibatches, on packed weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.fast import packing
from jaxrl.learning.optimizers import Descent
from jaxrl.stages.protocol import Metrics, Params
from jaxrl.utils import select

__all__: list[str] = []


def descend(
    loss: Callable[[dict[str, Params], Any, Any], tuple[Array, tuple[Metrics, Any]]],
    descents: dict[str, Descent],
    deal: Callable[[Any], Any],
    plans: Any,
    statistics: Any,
    *,
    stale: bool,
    max_grad_norm: float | None,
    target_kl: float | None,
) -> tuple[dict[str, Params], dict[str, Any], Any, Metrics]:
    """Returns the new weights and optimiser states by name, the statistics, and mean metrics.

    `plans` are `[epochs, minibatches, ...]`. `deal` makes one epoch's into turns,
    `[minibatches, ...]`, and a gradient step is taken on `loss(params, statistics, turn)` for each.
    The loss gives the next `statistics` beside its metrics.
    """

    @jax.jit  # so that it is traced once
    def gradient(packed: dict[str, Any], statistics: Any, turn: Any) -> Any:
        def of_packed(weights: dict[str, Any]) -> tuple[Array, Any]:
            params = {name: descents[name].unpack(x) for name, x in weights.items()}
            return loss(params, statistics, turn)

        weights = {name: x[0] for name, x in packed.items()}
        grads, (metrics, moved) = jax.grad(of_packed, has_aux=True)(weights)
        grads = jax.lax.optimization_barrier(grads)  # else XLA packs them again for each use
        if max_grad_norm is not None:
            clip = optax.clip_by_global_norm(max_grad_norm + 1e-30)  # 0 would give 0/0
            grads["policy"], _ = clip.update(grads["policy"], optax.EmptyState())
        return grads, moved, jax.tree.map(lambda x: x.astype(float), metrics)

    def step(loop: Any, turn: Any) -> tuple[Any, None]:
        packed, statistics, too_far, totals = loop
        grads, statistics, metrics = turn if stale else gradient(packed, statistics, turn)
        moved = {name: descents[name].step(x, grads[name]) for name, x in packed.items()}
        if target_kl is not None:
            too_far |= metrics["kl"] > target_kl
            moved = select(too_far, packed, moved)
        totals = jax.tree.map(jnp.add, totals, packing.pack(metrics)[0])
        return (moved, statistics, too_far, totals), None

    def epoch(loop: Any, plan: Any) -> tuple[Any, None]:
        turns = deal(plan)
        if stale:  # all workers see the same weights, so they can go at once
            turns = jax.vmap(partial(gradient, *loop[:2]))(turns)
        return jax.lax.scan(step, loop, turns)

    packed = {name: descent.start for name, descent in descents.items()}
    metrics = jax.eval_shape(lambda: gradient(packed, statistics, _first(deal(_first(plans))))[2])
    zeros, unpack_metrics = packing.pack(jax.tree.map(jnp.zeros_like, metrics))
    start = packed, statistics, jnp.array(False), zeros
    (packed, statistics, _, totals), _ = jax.lax.scan(epoch, start, plans)

    params, opt_states = {}, {}
    for name, descent in descents.items():
        params[name], opt_states[name] = descent.finish(packed[name])
    epochs, minibatches = jax.tree.leaves(plans)[0].shape[:2]
    means = jax.tree.map(lambda x: x / (epochs * minibatches), unpack_metrics(totals))
    return params, opt_states, statistics, means


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[0], tree)
