"""Checks a user's network and stages once, by shapes, so that the loop need not."""

import dataclasses
import difflib
import inspect

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import spaces
from jaxrl.contracts import Method
from jaxrl.core import acting, rewriting
from jaxrl.core.loop import Algorithm, Keys
from jaxrl.core.priorities import IMPORTANCE
from jaxrl.core.stage import Context, Stage
from jaxrl.core.state import State
from jaxrl.distributions import ActionValues, is_distribution
from jaxrl.errors import InputError
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.types import Carry, Memory, Metrics, Params
from jaxrl.utils import named_leaves


def network(
    module: object, result: object, carry: Carry, first: Array, space: spaces.Space
) -> None:
    call = Method(module, "__call__")
    carries, out = call.unpack(result, "carries", "Output(dist, value, features)")
    if not is_distribution(getattr(out, "dist", None)):
        raise call.error("must give an Output whose dist is a distribution")
    call.require_shape("value", out.value, first.shape, "[T, B]")
    if hasattr(out.dist, "logits") and spaces.is_discrete(space):
        shape = (*first.shape, int(space.n))
        call.require_shape("logits", out.dist.logits, shape, "[T, B, actions]")
    if sizes := spaces.choices(space):
        action, shape = jax.eval_shape(out.dist.mode), (*first.shape, len(sizes))
        call.require_shape("dist's action", action, shape, "[T, B, choices]")
    if spaces.is_tree(space):
        trees = jax.eval_shape(out.dist.mode), spaces.tree(space)
        ours, theirs = (", ".join(named_leaves(x)) or "one array" for x in trees)
        if len(set(map(jax.tree.structure, trees))) > 1:
            raise call.error(f"gives actions that hold {ours}; the space's tree holds {theirs}")
    rows, when = (1, "the last") if getattr(module, "large_carry", False) else (len(first), "each")
    wanted = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), carry)
    call.require_alike("carries", carries, wanted, f"initial_carry's after {when} step")


def spelling(stage: Stage) -> None:
    """Refuses a method that is spelt nearly as a hook which its class lacks, and so never runs."""
    for kind in type(stage).__mro__[: type(stage).__mro__.index(Stage)]:
        own = _methods(kind)
        for name in own - _methods(Stage):
            for hook in _methods(Stage) - own:
                alike = difflib.SequenceMatcher(None, name.lower(), hook).ratio() >= 0.8
                if alike or sorted(name) == sorted(hook):
                    cause = f"is no hook; did you mean {hook}? If it is a helper, call it _{name}"
                    raise Method(stage, name).error(cause)


def init(stage: Stage, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
    hook = Method(stage, "init")
    params, memory = hook.unpack(hook(ctx, batch), "params", "memory")
    return params, memory


def process(stage: Stage, ctx: Context, batch: Batch) -> Batch:
    hook = Method(stage, "process")
    memory, new, _ = hook.unpack(hook(ctx, batch), "memory", "batch", "metrics")
    if not isinstance(new, Batch):
        raise hook.error("must return (memory, batch, metrics), in that order")
    hook.require_alike("memory", memory, ctx.memory, "init's")
    hook.require_shape("batch.reward", new.reward, new.valid.shape, "[T, B]")
    # A stage that rebuilds the whole batch, as `Replay` does, changes `first` too.
    unvalued = new.advantage is batch.advantage and new.target is batch.target
    if new.first is batch.first and not unvalued:
        raise hook.error(
            "sets batch.advantage or batch.target, which are overwritten when the batch is "
            "valued; set those two in `estimate`"
        )
    return new


def later_hooks(agent: Algorithm, state: State, batch: Batch) -> Batch:
    """Calls all other hooks, on the batch that `process` leaves. Returns the one learned from."""
    _act(agent, state)
    for stage, ctx in agent.contexts(state, state.key, "sample_batch"):
        batch = _sample_batch(Method(stage, "sample_batch"), ctx, batch.replace(cut=None))
    for stage, ctx in agent.contexts(state, state.key, "estimate"):
        ctx = dataclasses.replace(ctx, next_values=batch.value)
        batch = _estimate(Method(stage, "estimate"), ctx, batch)
    _gradient_step(agent, state, batch)
    for stage, ctx in agent.contexts(state, state.key, "rewrite"):
        _rewrite(Method(stage, "rewrite"), ctx, state.params, batch)
    for stage, ctx in agent.contexts(state, state.key, "stop"):
        hook = Method(stage, "stop")
        hook.require_shape("answer", hook(ctx), (), "one flag")
    return batch


def _act(agent: Algorithm, state: State) -> None:
    model, seen = agent.model(state), (state.envs.carry, state.envs.obs, state.envs.first)
    for stage, ctx in agent.contexts(state, state.key, "act"):
        hook, dist = Method(stage, "act"), model.step(*seen)[1].dist
        chosen = hook(acting.in_step(ctx, model, seen), dist, action := dist.mode())
        played = chosen.mode() if is_distribution(chosen) else chosen
        hook.require_alike("action", played, action, "the one given")


def _sample_batch(hook: Method, ctx: Context, batch: Batch) -> Batch:
    memory, new = hook.unpack(hook(ctx, batch), "memory", "batch")
    if not isinstance(new, Batch):
        raise hook.error("must return (memory, batch), in that order")
    hook.require_alike("memory", memory, ctx.memory, "init's")
    if new.valid.ndim != 2 or new.valid.shape[1] % ctx.minibatches:
        cause = f"must be [T, a multiple of minibatches={ctx.minibatches}]"
        raise hook.error(f"gives {list(new.valid.shape)} steps; they {cause}")
    return _require_steps(hook, new)


def _estimate(hook: Method, ctx: Context, batch: Batch) -> Batch:
    if not isinstance(new := hook(ctx, batch), Batch):
        raise hook.error("must return the batch alone")
    for name in ("advantage", "target", "valid"):
        hook.require_shape(f"batch.{name}", getattr(new, name), batch.valid.shape, "[T, B]")
    return _require_steps(hook, new)


def _gradient_step(agent: Algorithm, state: State, batch: Batch) -> None:
    grouped = agent.minibatches_of(state, batch, Keys.split(state.key)).grouped
    batch = jax.tree.map(lambda x: x[:, :, 0], grouped)
    carry = jax.tree.map(lambda x: x[0], batch.carry)
    carries, out = agent.model(state)(carry, batch.obs, batch.first)
    network(
        agent.network, (carries, out), carry, batch.first, agent.env.action_space(agent.env_params)
    )
    if agent.target_kl is not None and (agent.sampler or isinstance(out.dist, ActionValues)):
        raise InputError("target_kl is for a policy gradient on its own latest rollout, as ppo's")

    wanted, givers = bool(agent.sampler) and IMPORTANCE in batch.info, []
    for stage, ctx in agent.contexts(state, state.key):
        loss, after_step = Method(stage, "loss"), Method(stage, "after_step")
        ctx = dataclasses.replace(ctx, step=state.updates)
        ctx = dataclasses.replace(ctx, precomputed=Method(stage, "precompute")(ctx, batch))
        for trains_policy in {True, agent.policy_delay == 1}:
            ctx = dataclasses.replace(ctx, trains_policy=trains_policy)
            metrics = _loss(loss, ctx, batch, out)
            after_step.require_alike("memory", after_step(ctx), ctx.memory, "init's")
            if wanted and "priority" in metrics:
                loss.require_shape("priority", metrics["priority"], batch.valid.shape, "[T, B]")
                givers.append(stage)
    if wanted:
        _prioritize(agent, state, batch, len(givers) / len({True, agent.policy_delay == 1}))


def _loss(hook: Method, ctx: Context, batch: Batch, out: Output) -> Metrics:
    result = hook(ctx, batch, out)
    if isinstance(result, tuple) and len(result) == 3:
        hook.require_alike("memory", result[2], ctx.memory, "init's")
        result = result[:2]
    value, metrics = hook.unpack(result, "loss", "metrics")
    hook.require_shape("loss", value, (), "one number")
    return metrics


def _prioritize(agent: Algorithm, state: State, batch: Batch, givers: float) -> None:
    sampler = Method(agent.sampler, "sample_batch")
    asks = f'gives info["{IMPORTANCE}"], so'
    if givers != 1:
        raise sampler.error(
            f'{asks} exactly one loss must have "priority", [T, B], among its metrics in each step'
        )
    if agent.stale:
        raise sampler.error(f"{asks} it takes no stale workers")
    contexts = agent.contexts(state, state.key, "prioritize")
    if [stage for stage, _ in contexts] != [agent.sampler]:
        raise sampler.error(f"{asks} that stage, and no other, must have prioritize")
    hook, ctx = Method(agent.sampler, "prioritize"), contexts[0][1]
    hook.require_alike("memory", hook(ctx, batch, batch.reward), ctx.memory, "init's")


def _rewrite(hook: Method, ctx: Context, weights: dict[str, Params], batch: Batch) -> None:
    new, restart, _ = hook.unpack(hook(ctx, dict(weights), batch), "weights", "restart", "metrics")
    for name, found in (("weights", new), ("restart", restart)):
        if not (isinstance(found, dict) and found.keys() <= weights.keys()):
            raise hook.error(f"must give its {name} as a dict by any of: {', '.join(weights)}")
    hook.require_alike("weights", new, {name: weights[name] for name in new}, "those given")
    try:
        rewriting.flags(restart, weights)
    except ValueError as error:
        raise hook.error("gives flags to restart that do not broadcast to the weights") from error


def _require_steps(hook: Method, batch: Batch) -> Batch:
    """Refuses a batch with a leaf that could not be split into minibatches."""
    for path, x in jax.tree.leaves_with_path(batch.replace(carry=())):
        if jnp.shape(x)[:2] != batch.valid.shape:
            found = f"batch{jax.tree_util.keystr(path)} of shape {jnp.shape(x)}"
            raise hook.error(f"gives {found}; it must begin with {batch.valid.shape}")
    return batch


def _methods(kind: type) -> set[str]:
    found = (name for name, x in vars(kind).items() if inspect.isfunction(x))
    return {name for name in found if not name.startswith("_")}
