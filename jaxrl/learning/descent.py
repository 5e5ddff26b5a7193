"""The gradient steps of an update: epochs of minibatches, on packed weights."""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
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
    loss: Callable[..., tuple[Array, tuple[Metrics, Any]]],
    carry_on: Callable[..., Any],
    descents: dict[str, Descent],
    deal: Callable[[Any], Any],
    plans: Any,
    carried: Any,
    *,
    stale: bool,
    max_grad_norm: float | None,
    target_kl: float | None,
    crosses_kl: bool,
    policy_delay: int,
) -> tuple[dict[str, Params], dict[str, Any], Any, Metrics]:
    """Returns the new weights and optimiser states by name, what is carried, and mean metrics.

    `plans` are `[epochs, minibatches, ...]`. `deal` makes one epoch's into turns,
    `[minibatches, ...]`. Each takes a gradient step on `loss(params, carried, turn, trains)`, which
    gives something `found` beside its metrics. Then `carry_on(params, carried, found, turn,
    trains)` gives what the next step gets. `trains` is whether the step moves the policy.
    """

    def unpacked(weights: dict[str, Any]) -> dict[str, Params]:
        return {name: descents[name].unpack(x) for name, x in weights.items()}

    @partial(jax.jit, static_argnames="trains")  # so that it is traced once
    def gradient(packed: dict[str, Any], carried: Any, turn: Any, trains: bool) -> Any:
        def of_packed(moving: dict[str, Any]) -> tuple[Array, Any]:
            return loss(unpacked(weights | moving), carried, turn, trains)

        weights = {name: x[0] for name, x in packed.items()}
        moving = {name: x for name, x in weights.items() if trains or name != "policy"}
        grads, (metrics, found) = jax.grad(of_packed, has_aux=True)(moving)
        grads = jax.lax.optimization_barrier(grads)  # else XLA packs them again for each use
        if max_grad_norm is not None and trains:
            clip = optax.clip_by_global_norm(max_grad_norm + 1e-30)  # 0 would give 0/0
            grads["policy"], _ = clip.update(grads["policy"], optax.EmptyState())
        return grads, found, jax.tree.map(lambda x: x.astype(float), metrics)

    def step(loop: Any, turns: Any) -> tuple[Any, None]:
        """Takes `policy_delay` gradient steps, written out, so that none needs a branch."""
        packed, carried, too_far, before = loop
        totals = []
        for trains, (turn, ready), total in zip(kinds, turns, before, strict=True):
            grads, found, metrics = ready or gradient(packed, carried, turn, trains)
            moved = packed | {
                name: descents[name].step(packed[name], x) for name, x in grads.items()
            }
            if jax.tree.leaves(carried):  # else a target network's move keeps Adam from its place
                moved = jax.lax.optimization_barrier(moved)
            weights = unpacked({name: x[0] for name, x in moved.items()})
            new = carry_on(weights, carried, found, turn, trains)
            if target_kl is not None:
                was, too_far = too_far, too_far | (metrics["kl"] > target_kl)
                moved, new = select(was if crosses_kl else too_far, (packed, carried), (moved, new))
            packed, carried = moved, new
            totals.append(jax.tree.map(jnp.add, total, packing.pack(metrics)[0]))
        return (packed, carried, too_far, totals), None

    def epoch(loop: Any, plan: Any) -> tuple[Any, None]:
        dealt, turns = deal(plan), []
        for index, trains in enumerate(kinds):
            own = jax.tree.map(itemgetter(slice(index, None, policy_delay)), dealt)
            # All stale workers see the same weights, so they can go at once.
            at_once = jax.vmap(partial(gradient, *loop[:2], trains=trains))
            turns.append((own, at_once(own) if stale else None))
        return jax.lax.scan(step, loop, turns)

    def no_metrics(trains: bool) -> Any:
        like = jax.eval_shape(
            lambda: gradient(packed, carried, _first(deal(_first(plans))), trains)
        )
        return packing.pack(jax.tree.map(jnp.zeros_like, like[2]))

    kinds = [False] * (policy_delay - 1) + [True]
    packed = {name: descent.start for name, descent in descents.items()}
    zeros, unpackers = zip(*map(no_metrics, kinds), strict=True)
    start = packed, carried, jnp.array(False), list(zeros)
    (packed, carried, _, totals), _ = jax.lax.scan(epoch, start, plans)

    params, opt_states = {}, {}
    for name, descent in descents.items():
        params[name], opt_states[name] = descent.finish(packed[name])
    rounds = math.prod(jax.tree.leaves(plans)[0].shape[:2]) // policy_delay
    sums = [unpack(x) for unpack, x in zip(unpackers, totals, strict=True)]
    each = {name: [x[name] for x in sums if name in x] for kind in sums for name in kind}
    means = {name: sum(x[1:], x[0]) / (rounds * len(x)) for name, x in each.items()}
    return params, opt_states, carried, means


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[0], tree)
