"""Numbers from the `info` of each episode's last step, such as a flag for success.

An environment may name its own in `episode_metrics`. Its `pooled_metrics` are those that only a set
of episodes has: by name, a function of the others' means. `asked` is the agent's own choice.
"""

from collections.abc import Callable, Iterable, Mapping

import jax.numpy as jnp

from jaxrl.environment import Env
from jaxrl.errors import InputError
from jaxrl.rollout import Batch
from jaxrl.types import Info, Metrics
from jaxrl.utils import is_key

Names = tuple[str, ...] | None
_SUM = "info_sum."
_KNOWN = ("discount", "terminated", "truncated", "return")  # the loop has its own


def of(env: Env, asked: Names, info: Info, axes: int = 1) -> Metrics:
    """Returns those that the agent asks for, or else its environment, or else all.

    Each has the `axes` of a batch and no others. A pooled metric brings all, as it may need any.
    """
    formulas = _formulas(env, asked)
    numbers = {
        name: x
        for name, x in info.items()
        if isinstance(name, str) and getattr(x, "ndim", None) == axes and not is_key(x)
        if name not in formulas
    }
    every = [x for x in numbers if x not in _KNOWN]
    chosen = getattr(env, "episode_metrics", every) if asked is None else asked
    names = [x for name in chosen for x in (every if name in formulas else [name])]
    for name in names:
        if name not in numbers or name == "return":
            known = ", ".join(x for x in numbers if x != "return") or "none"
            raise InputError(f"episode_metrics names {name!r}, and info's numbers are: {known}")
    return {name: numbers[name] for name in names}


def sums(env: Env, asked: Names, batch: Batch) -> Metrics:
    """Returns how many episodes a rollout ends, and the sums of their returns and metrics."""
    found = {
        # Summed as floats, it crosses between devices together with the other sums.
        "episodes": batch.finished.sum(dtype=jnp.float32).astype(int),
        "return_sum": jnp.where(batch.finished, batch.episode_return, 0).sum(),
    }
    if own := of(env, asked, batch.info, axes=2):
        stacked = jnp.stack([x.astype(jnp.float32) for x in own.values()])
        totals = jnp.where(batch.finished, stacked, 0).sum((1, 2))
        found |= {_SUM + name: x for name, x in zip(own, totals, strict=True)}
    return found


def columns(metrics: Iterable[str]) -> dict[str, str]:
    """Returns the name of the mean, `info.NAME`, for each of those sums among an update's."""
    return {x: f"info.{x.removeprefix(_SUM)}" for x in metrics if x.startswith(_SUM)}


def pooled(env: Env, asked: Names, means: Mapping[str, float], prefix: str) -> dict[str, float]:
    """Returns the pooled metrics, from the `means` of the others. All names have a `prefix`."""
    own = {name.removeprefix(prefix): x for name, x in means.items() if name.startswith(prefix)}
    return {prefix + name: formula(own) for name, formula in _formulas(env, asked).items()}


def _formulas(env: Env, asked: Names) -> dict[str, Callable[[dict[str, float]], float]]:
    formulas = getattr(env, "pooled_metrics", {})
    return {name: x for name, x in formulas.items() if asked is None or name in asked}
