"""An update: the stages' losses on each minibatch, and the weights that they train."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl.distributions import ActionValues
from jaxrl.fast import packing
from jaxrl.learning import descent, forward, minibatches, stores
from jaxrl.learning.optimizers import Descent
from jaxrl.networks import Output
from jaxrl.networks.actor_critic import Carry
from jaxrl.rollout import Batch
from jaxrl.runtime import contracts
from jaxrl.stages.protocol import Context, Metrics, Params, Stage, overrides
from jaxrl.state import State
from jaxrl.utils import masked_mean

__all__: list[str] = []


def update(
    agent: "jaxrl.Agent",
    state: State,
    batch: Batch,
    all_valid: bool,
    shuffle_key: Array,
    loss_key: Array,
) -> tuple[State, Metrics]:
    """Descends the stages' losses, `epochs` × `minibatches` times."""
    decayed = rates(agent, 1 - (1 - agent.rate_floor) * state.progress)
    rows = batch.valid.size // agent.minibatches
    descents = {
        name: Descent(agent.optimizer, rate, state.params[name], state.opt_states[name], rows)
        for name, rate in decayed.items()
    }
    grouped = minibatches.group(batch, agent.minibatches, minibatches.keep_columns(agent))

    def restore(minibatch: Batch) -> Batch:
        """Makes `valid` a constant again, if it was one, so that no mean counts it."""
        valid = jnp.ones_like(minibatch.valid) if all_valid else minibatch.valid
        return minibatch.replace(valid=valid)

    def precompute(key: Array, minibatch: Batch) -> list[Any]:
        contexts = forward.contexts(agent, state, jax.random.fold_in(key, 2**32 - 1))
        return [contracts.precompute(s, ctx, restore(minibatch)) for s, ctx in contexts]

    def deal(plan: Any) -> Any:
        dealt = minibatches.take(grouped, plan[0])
        return dealt, jax.tree.map(lambda x: x[:, 0], dealt.carry), *plan[1:]

    def at(params: dict[str, Params], carried: Any) -> State:
        statistics, memory = carried
        params = _with_fixed(agent, state.params, params, statistics)
        return state.replace(params=params, memory=state.memory | unpack_memory(memory))

    def loss(params: dict[str, Params], carried: Any, turn: Any, trains_policy: bool) -> Any:
        minibatch, carry, key, step, precomputed = turn
        own = partial(dataclasses.replace, step=step, trains_policy=trains_policy)
        moved = at(params, carried)
        return _loss(agent, moved, differs, own, restore(minibatch), carry, key, precomputed)

    def carry_on(
        params: dict[str, Params], carried: Any, statistics: Any, turn: Any, trains_policy: bool
    ) -> Any:
        if not following:
            return statistics, carried[1]
        *_, key, step, _ = turn
        moved, key = at(params, (statistics, carried[1])), jax.random.fold_in(key, 2**32 - 2)
        own = partial(dataclasses.replace, step=step, trains_policy=trains_policy)
        memory = {
            stage.name: contracts.after_step(stage, own(ctx))
            for stage, ctx in forward.contexts(agent, moved, key)
            if stage.name in following
        }
        return statistics, packing.pack(memory, limit)[0]

    following = [stage.name for stage in agent.stages if overrides(stage, "after_step")]
    limit = descents["policy"].limit
    memory, unpack_memory = packing.pack({name: state.memory[name] for name in following}, limit)
    differs = forward.differs_in_updates(agent, state)
    # A sample is in no order already.
    places = (
        None if stores.samplers(agent) else minibatches.deal(shuffle_key, grouped, agent.epochs)
    )
    keys = jax.random.split(loss_key, (agent.epochs, agent.minibatches))
    steps = state.updates * keys.size + jnp.arange(keys.size).reshape(keys.shape)
    every = jax.vmap(partial(minibatches.take, grouped), axis_size=agent.epochs)(places)
    params, opt_states, carried, metrics = descent.descend(
        loss,
        carry_on,
        descents,
        deal,
        (places, keys, steps, jax.vmap(jax.vmap(precompute))(keys, every)),
        (forward.statistics(state), memory),
        stale=agent.stale,
        max_grad_norm=agent.max_grad_norm,
        target_kl=agent.target_kl,
        crosses_kl=agent.crosses_kl,
        policy_delay=agent.policy_delay,
    )
    metrics["learning_rate"] = decayed["policy"]
    return at(params, carried).replace(opt_states=opt_states), metrics


def _with_fixed(agent: "jaxrl.Agent", old: Params, new: Params, statistics: Any) -> Params:
    """Returns the `new` weights, but the `old` for a stage's `fixed_params` and `batch_stats`.

    The policy's `batch_stats` are `statistics`.
    """
    fixed = {(stage.name, str(key)) for stage in agent.stages for key in stage.fixed_params}

    def pick(path: Any, before: Array, after: Array) -> Array:
        keys = tuple(jax.tree_util.keystr((x,), simple=True) for x in path)
        return before if forward.STATISTICS in keys or keys[:2] in fixed else after

    kept = jax.tree.map_with_path(pick, old, new)
    return kept | {"policy": {**kept["policy"], **statistics}} if statistics else kept


def _loss(
    agent: "jaxrl.Agent",
    state: State,
    differs: bool,
    in_this_step: Callable[..., Context],
    batch: Batch,
    carry: Carry,
    key: Array,
    precomputed: list[Any],
) -> tuple[Array, tuple[Metrics, Any]]:
    dropout_key, stages_key = jax.random.split(key)
    steps = carry, batch.obs, batch.first
    _, out, statistics = forward.with_statistics(agent, state, *steps, dropout_key)
    out, total = forward.at_level(agent, state, out, batch.time), jnp.zeros(())
    metrics: Metrics = {}
    contexts = forward.contexts(agent, state, stages_key)
    for (stage, ctx), ready in zip(contexts, precomputed, strict=True):
        loss, own = contracts.loss(stage, in_this_step(ctx, precomputed=ready), batch, out)
        total, metrics = total + loss, metrics | prefixed(stage, own)
    if not has_kl(agent, out):
        return total, ({**metrics, "loss": total}, statistics)
    if differs:  # dropout's noise, or a minibatch's, is no move of the policy
        _, out = forward.sequence(agent, state, *steps)
    # The mean of ρ − 1 − log ρ is the KL divergence too, and no term of it is negative.
    log_ratio = out.dist.log_prob(batch.action) - batch.log_prob
    kl = masked_mean(jnp.maximum(jnp.expm1(log_ratio) - log_ratio, 0), batch.valid)
    return total, ({**metrics, "loss": total, "kl": kl}, statistics)


def has_kl(agent: "jaxrl.Agent", out: Output) -> bool:
    """Returns whether the batch was played by the policy that learns from it."""
    return not (stores.samplers(agent) or isinstance(out.dist, ActionValues))


def rates(agent: "jaxrl.Agent", decay: Any) -> dict[str, Any]:
    """Returns each optimiser's. A rate that has a schedule does not decay besides."""

    def rate(owner: Any, prefix: str) -> Any:
        return owner.learning_rate * (1 if f"{prefix}learning_rate" in agent.schedules else decay)

    shared = rate(agent, "")
    own = {s.name: rate(s, f"{s.name}.") for s in agent.stages if hasattr(s, "learning_rate")}
    return {s.name: shared for s in agent.stages} | own | {"policy": shared}


def prefixed(stage: Stage, metrics: Metrics) -> Metrics:
    return {f"{stage.name}.{name}": jnp.asarray(x) for name, x in metrics.items()}
