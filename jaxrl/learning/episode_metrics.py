"""Numbers from the `info` of each episode's last step, such as a flag for success."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl.errors import InputError
from jaxrl.rollout import Batch
from jaxrl.utils import is_key

__all__: list[str] = []

_SUM = "info_sum."
_KNOWN = ("discount", "terminated", "truncated", "return")  # the loop has its own


def of(agent: "jaxrl.Agent", info: dict[str, Any], axes: int = 1) -> dict[str, Any]:
    """Returns those that the agent asks for, or else its environment, or else all.

    Each has the `axes` of a batch and no others. A pooled metric brings all, as it may need any.
    """
    formulas = _formulas(agent)
    numbers = {
        name: x
        for name, x in info.items()
        if isinstance(name, str) and getattr(x, "ndim", None) == axes and not is_key(x)
        if name not in formulas
    }
    names: Any = agent.episode_metrics
    every = [x for x in numbers if x not in _KNOWN]
    if names is None:
        names = getattr(agent.env, "episode_metrics", every)
    names = [x for name in names for x in (every if name in formulas else [name])]
    for name in names:
        if name not in numbers or name == "return":
            known = ", ".join(x for x in numbers if x != "return") or "none"
            raise InputError(f"episode_metrics names {name!r}, and info's numbers are: {known}")
    return {name: numbers[name] for name in names}


def sums(agent: "jaxrl.Agent", batch: Batch) -> dict[str, Array]:
    """Returns how many episodes a rollout ends, and the sums of their returns and metrics."""
    found = {
        # Summed as floats, it crosses between devices together with the other sums.
        "episodes": batch.finished.sum(dtype=jnp.float32).astype(int),
        "return_sum": jnp.where(batch.finished, batch.episode_return, 0).sum(),
    }
    if own := of(agent, batch.info, axes=2):
        stacked = jnp.stack([x.astype(jnp.float32) for x in own.values()])
        totals = jnp.where(batch.finished, stacked, 0).sum((1, 2))
        found |= {_SUM + name: x for name, x in zip(own, totals, strict=True)}
    return found


def columns(metrics: Iterable[str]) -> dict[str, str]:
    """Returns the name of the mean, `info.NAME`, for each of those sums among an update's."""
    return {x: f"info.{x.removeprefix(_SUM)}" for x in metrics if x.startswith(_SUM)}


def pooled(agent: "jaxrl.Agent", means: Mapping[str, float], prefix: str) -> dict[str, float]:
    """Returns the metrics that only a set of episodes has, from the `means` of the others.

    An environment's `pooled_metrics` gives each as a function of those means, by name. Here all
    names have a `prefix`.
    """
    own = {name.removeprefix(prefix): x for name, x in means.items() if name.startswith(prefix)}
    return {prefix + name: formula(own) for name, formula in _formulas(agent).items()}


def _formulas(agent: "jaxrl.Agent") -> dict[str, Any]:
    formulas, asked = getattr(agent.env, "pooled_metrics", {}), agent.episode_metrics
    return {name: x for name, x in formulas.items() if asked is None or name in asked}
