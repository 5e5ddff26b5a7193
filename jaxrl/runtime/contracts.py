"""Calls a user's environment, network or stage, and says in its own terms what is wrong with it.

The checks are on shapes, so they run while tracing and cost nothing afterwards.
"""

import difflib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import spaces
from jaxrl.errors import InputError
from jaxrl.utils import from_names, named_leaves

__all__: list[str] = []


def environment(env: Any) -> None:
    """Refuses what is not like a gymnax environment."""
    lacks = [x for x in ("reset", "step", "action_space") if not callable(getattr(env, x, None))]
    if lacks or isinstance(env, type):
        cause = f"has no method {lacks[0]}" if lacks else "is a class, and not an instance"
        raise InputError(
            f"{(env if isinstance(env, type) else type(env)).__name__} is no environment in "
            f"gymnax's form: it {cause}. Give envs.make a name, or use an adapter: Brax, "
            "FiveValues, Jumanji, Navix, Playground or XMiniGrid, from jaxrl.envs.adapters; or for "
            "Gymnasium's Host or VectorHost, from jaxrl.envs.host"
        )


def reset(env: Any, params: Any, key: Array) -> Any:
    with blame(env, "reset"):
        obs, state = _results(env, "reset", env.reset(key, params), "obs", "state")
    leaves = jax.tree.leaves(obs)
    if not leaves or not all(hasattr(x, "shape") or isinstance(x, int | float) for x in leaves):
        cause = f"must give an array or a tree of arrays as its obs, not a {type(obs).__name__}"
        raise _error(env, "reset", cause)
    return obs, state


def step(env: Any, params: Any, key: Array, state: Any, action: Array) -> Any:
    try:
        with blame(env, "step"):
            found = env.step(key, state, action, params)
    except InputError:
        raise
    except (TypeError, ValueError):
        if hasattr(env, "step_env"):  # gymnax's own `step` is what fails, but the cause is here
            own = env.step_env(key, state, action, params)
            _results(env, "step_env", own, "obs", "state", "reward", "terminated", "info")
            _alike(env, "step_env", "(obs, state)", own[:2], env.reset_env(key, params), "reset's")
        raise
    names = "reward", "terminated", "truncated"
    obs, new, *scalars, info = _results(env, "step", found, "obs", "state", *names, "info")
    _alike(env, "step", "state", new, state, "reset's")
    for name, x in zip(names, scalars, strict=True):
        if jnp.size(x) != 1:
            raise _error(env, "step", f"must give one number as its {name}, not {jnp.shape(x)}")
    if "final_observation" not in info:
        raise _error(env, "step", 'must put the obs before any reset in info["final_observation"]')
    if named_leaves(info["final_observation"]).keys() != named_leaves(obs).keys():
        raise _error(env, "step", 'must give an info["final_observation"] that is like its obs')
    return found


def network(module: Any, found: Any, carry: Any, first: Array, space: Any) -> None:
    carries, out = _results(module, "__call__", found, "carries", "Output(dist, value, features)")
    if not hasattr(getattr(out, "dist", None), "log_prob"):
        raise _error(module, "__call__", "must give an Output whose dist is a distribution")
    _shaped(module, "__call__", "value", out.value, first.shape, "[T, B]")
    if hasattr(out.dist, "logits") and spaces.is_discrete(space):
        shape = (*first.shape, int(space.n))
        _shaped(module, "__call__", "logits", out.dist.logits, shape, "[T, B, actions]")
    if sizes := spaces.choices(space):
        shape = (*first.shape, len(sizes))
        action = jax.eval_shape(out.dist.mode)
        _shaped(module, "__call__", "dist's action", action, shape, "[T, B, choices]")
    each_step = jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(first), *x.shape), x.dtype), carry)
    _alike(module, "__call__", "carries", carries, each_step, "initial_carry's after each step")


def observations(like: Any, obs: Any, first: Array, optional: list[str]) -> Any:
    """Returns a policy's `obs` as the tree `like`, by its leaves' names; or refuses it.

    Zeros stand for any `optional` leaf that it lacks.
    """
    wanted, given = named_leaves(like), named_leaves(obs)
    if not wanted.keys() - set(optional) <= given.keys() <= wanted.keys():
        names = (", ".join(x) or "one array" for x in (wanted, given))
        raise InputError("the policy's observations hold {}, and it got {}".format(*names))
    for name, x in given.items():
        alone = x.shape == wanted[name].shape[1:] and jnp.issubdtype(x.dtype, jnp.floating)
        if alone or first.shape != x.shape[:1] or not x.ndim:
            raise InputError(
                f"a policy takes a batch, obs [B, ...] and first [B], and got {list(x.shape)} and "
                f"{list(first.shape)}; for one observation pass obs[None]"
            )
    blank = {
        k: jnp.zeros_like(wanted[k], shape=first.shape + wanted[k].shape[1:]) for k in optional
    }
    return from_names(blank | given, like)


def hooks(stage: Any, protocol: type) -> None:
    """Refuses a method that is spelt nearly as a hook which its class lacks, and so never runs."""
    for kind in type(stage).__mro__[: type(stage).__mro__.index(protocol)]:
        own = _methods(kind)
        for name in own - _methods(protocol):
            for hook in _methods(protocol) - own:
                alike = difflib.SequenceMatcher(None, name.lower(), hook).ratio() >= 0.8
                if alike or sorted(name) == sorted(hook):
                    cause = f"is no hook; did you mean {hook}? If it is a helper, call it _{name}"
                    raise _error(stage, name, cause)


def _methods(kind: type) -> set[str]:
    found = (name for name, x in vars(kind).items() if inspect.isfunction(x))
    return {name for name in found if not name.startswith("_")}


def init(stage: Any, ctx: Any, batch: Any) -> Any:
    with blame(stage, "init"):
        return _results(stage, "init", stage.init(ctx, batch), "params", "memory")


def act(stage: Any, ctx: Any, dist: Any, action: Array) -> Any:
    with blame(stage, "act"):
        found = stage.act(ctx, dist, action)
        played = jax.eval_shape(found.mode) if hasattr(found, "log_prob") else found
    _alike(stage, "act", "action", played, action, "the one given")
    return found


def process(stage: Any, ctx: Any, batch: Any) -> Any:
    with blame(stage, "process"):
        found = stage.process(ctx, batch)
    memory, new, _ = _results(stage, "process", found, "memory", "batch", "metrics")
    if not isinstance(new, type(batch)):
        raise _error(stage, "process", "must return (memory, batch, metrics), in that order")
    _alike(stage, "process", "memory", memory, ctx.memory, "init's")
    _shaped(stage, "process", "batch.reward", new.reward, new.valid.shape, "[T, B]")
    # A stage that rebuilds the whole batch, as `Replay` does, changes `first` too.
    if new.first is batch.first and not (
        new.advantage is batch.advantage and new.target is batch.target
    ):
        cause = "sets batch.advantage or batch.target, which are overwritten when the batch is "
        raise _error(stage, "process", cause + "valued; set those two in `estimate`")
    return found


def sample_batch(stage: Any, ctx: Any, batch: Any) -> Any:
    with blame(stage, "sample_batch"):
        found = stage.sample_batch(ctx, batch)
    memory, new = _results(stage, "sample_batch", found, "memory", "batch")
    if not isinstance(new, type(batch)):
        raise _error(stage, "sample_batch", "must return (memory, batch), in that order")
    _alike(stage, "sample_batch", "memory", memory, ctx.memory, "init's")
    if new.valid.ndim != 2 or new.valid.shape[1] % ctx.minibatches:
        cause = f"must be [T, a multiple of minibatches={ctx.minibatches}]"
        raise _error(stage, "sample_batch", f"gives {list(new.valid.shape)} steps; they {cause}")
    _steps(stage, "sample_batch", new)
    return found


def estimate(stage: Any, ctx: Any, batch: Any) -> Any:
    with blame(stage, "estimate"):
        found = stage.estimate(ctx, batch)
    if not isinstance(found, type(batch)):
        raise _error(stage, "estimate", "must return the batch alone")
    for name in ("advantage", "target", "valid"):
        _shaped(
            stage, "estimate", f"batch.{name}", getattr(found, name), batch.valid.shape, "[T, B]"
        )
    _steps(stage, "estimate", found)
    return found


def precompute(stage: Any, ctx: Any, batch: Any) -> Any:
    with blame(stage, "precompute"):
        return stage.precompute(ctx, batch)


def loss(stage: Any, ctx: Any, batch: Any, out: Any) -> Any:
    with blame(stage, "loss"):
        found = _results(stage, "loss", stage.loss(ctx, batch, out), "loss", "metrics")
    _shaped(stage, "loss", "loss", found[0], (), "one number")
    return found


def after_step(stage: Any, ctx: Any) -> Any:
    with blame(stage, "after_step"):
        found = stage.after_step(ctx)
    _alike(stage, "after_step", "memory", found, ctx.memory, "init's")
    return found


def stop(stage: Any, ctx: Any) -> Any:
    with blame(stage, "stop"):
        found = stage.stop(ctx)
    _shaped(stage, "stop", "answer", found, (), "one flag")
    return found


@contextmanager
def blame(owner: Any, method: str) -> Iterator[None]:
    """Says whose method an error came from."""
    try:
        yield
    except jax.errors.ConcretizationTypeError as error:
        cause = "uses a traced value in an `if` or as a size. Use jnp.where, or declare the field "
        raise _error(owner, method, cause + "with jaxrl.setting(default, static=True)") from error
    except (AssertionError, IndexError, TypeError) as error:
        error.add_note(f"in {type(owner).__name__}.{method}")
        raise


def _results(owner: Any, method: str, found: Any, *names: str) -> Any:
    count = len(found) if isinstance(found, tuple | list) else 1
    if count != len(names):
        cause = f"must return {len(names)} values, ({', '.join(names)}), and it returns {count}"
        if (method, count) == ("step", 5):
            cause += ": gymnax 1.1 splits `done` in two. jaxrl.envs.adapters.FiveValues adapts it"
        raise _error(owner, method, cause)
    if names[-1] in ("metrics", "info") and not isinstance(found[-1], dict):
        raise _error(owner, method, f"must give a dict as its {names[-1]}, if only {{}}")
    return found


def _shaped(owner: Any, method: str, name: str, x: Any, shape: tuple, meaning: str) -> None:
    if jnp.shape(x) != shape:
        cause = f"gives a {name} of shape {jnp.shape(x)}; it must be {meaning}, here {shape}"
        raise _error(owner, method, cause)


def _steps(stage: Any, method: str, batch: Any) -> None:
    """Refuses a batch with a leaf that could not be dealt into minibatches."""
    for path, x in jax.tree.leaves_with_path(batch):
        if jnp.shape(x)[:2] != batch.valid.shape:
            found = f"batch{jax.tree_util.keystr(path)} of shape {jnp.shape(x)}"
            raise _error(stage, method, f"gives {found}; it must begin with {batch.valid.shape}")


def _alike(owner: Any, method: str, name: str, found: Any, wanted: Any, source: str) -> None:
    """Refuses other fields, shapes or types. A Python number's type is open, but not to gymnax."""
    trees: list[Any] = [
        {jax.tree_util.keystr(path): jax.typeof(x) for path, x in jax.tree.leaves_with_path(tree)}
        for tree in (found, wanted)
    ]
    for path in trees[0] | trees[1]:
        a, b = (tree.get(path) for tree in trees)
        fits = a is not None and b is not None and a.shape == b.shape
        if not (
            fits and (a.dtype == b.dtype or (method != "step_env" and (a.weak_type or b.weak_type)))
        ):
            shown = ["absent" if x is None else f"{x.dtype}{list(x.shape)}" for x in (a, b)]
            cause = f"gives {name}{path} as {shown[0]}; it must be like {source}, {shown[1]}"
            raise _error(owner, method, cause)


def _error(owner: Any, method: str, cause: str) -> InputError:
    return InputError(f"{type(owner).__name__}.{method} {cause}")
