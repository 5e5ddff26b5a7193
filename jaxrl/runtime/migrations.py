"""Brings the arrays of an older checkpoint to today's format, so that they play as they did."""

import re
from typing import Any

import numpy as np

from jaxrl.learning import normalization, value_scale
from jaxrl.runtime.arrays import Arrays

__all__: list[str] = []

# The leaves that a format lacks, and the values that do what it did.
_LACKS_1 = {r"(obs_moments|memory\..*)\.rounding": 0, "truncates": 1}
_LACKS_2 = {
    r"action_range\.(centre|bounded)": 0,  # which it has only if the actions were scaled
    r"action_range\.radius": 1,
    r"envs\.clocks\..*|(pending|memory\..*)\.(time|cut)": 0,
}


def upgrade(version: int, stored: Arrays, shapes: Arrays, gamma: float) -> dict[str, Any]:
    """Returns one state's arrays, given the `shapes` of today's and the agent's discount."""
    found = dict(stored)
    if version < 2:
        found |= _missing(_LACKS_1, found, shapes) | _floored(found)
    if version < 3:
        found |= _missing(_LACKS_2, found, shapes) | _linear_layers(found, shapes)
        found |= _value_scale(found, gamma) | _heeded(found)
        found = {name: x for name, x in found.items() if not name.startswith("reward_scale.")}
    return found


def _missing(values: dict[str, int], stored: Arrays, shapes: Arrays) -> dict[str, Any]:
    return {
        name: np.full(like.shape, value, like.dtype)
        for name, like in shapes.items()
        for pattern, value in values.items()
        if name not in stored and re.fullmatch(pattern, name)
    }


def _floored(stored: Arrays) -> dict[str, Any]:
    """Format 1 gave the observations' variance a floor of 1e-8, whatever their units."""
    variance, mean = stored["obs_moments.variance"], stored["obs_moments.mean"]
    variance = variance + 1e-8 - (normalization.RESOLUTION * mean) ** 2
    return {"obs_moments.variance": np.maximum(variance, 0)}


def _heeded(stored: Arrays) -> dict[str, Any]:
    """A reading that had never varied still counted, so it gets the least variance that does."""
    found = {}
    for name, variance in stored.items():
        if re.fullmatch(r"obs_moments\.(.*\.)?variance", name):
            rounding = normalization.rounding_of(stored[name.removesuffix("variance") + "mean"])
            found[name] = np.maximum(variance, 1.01 * rounding)
    return found


def _linear_layers(stored: Arrays, shapes: Arrays) -> dict[str, Any]:
    """An RND on pictures had no last layer, so it gets one that changes nothing."""
    found = {}
    for name, like in shapes.items():
        match = re.fullmatch(r"(params|opt_states)\.(\w+)\.(.*\.)?[23]\.linear", name)
        if match and any(x.startswith(f"params.{match[2]}.") for x in stored):
            found[name] = np.eye(*like.shape, dtype=like.dtype) * (match[1] == "params")
    return found


def _value_scale(stored: Arrays, gamma: float) -> dict[str, Any]:
    """Returns the means with which a critic that learned from scaled rewards keeps its meaning.

    They were divided by a deviation, which is the unit. If they were centred too, the level is
    that centre's discounted sum.
    """
    count, mean, variance = (
        stored[f"reward_scale.moments.{name}"] for name in ("count", "mean", "variance")
    )
    centre, square, length, centred = stored.get("reward_scale.centring", (0, 0, 0, 0))
    found: dict[str, Any] = {"sums": [count, 0, 0], "means": [0, 0, 0], "largest": [0, 0]}
    found["variance"] = max(variance, (mean / 10) ** 2)
    if centred == 1:  # Any episodes that terminated then had one `length`.
        reach = value_scale.REACH[int(centre > 0)] * np.sqrt(square)
        reward = centre + reach * (1 - min(gamma, value_scale.MOST_GAMMA))
        ending = 1 / length if length else 0
        found |= {"variance": square, "largest": [0, length], "means": [reward, ending, ending]}
    found = {f"value_scale.{name}": np.asarray(x, np.float32) for name, x in found.items()}
    if "reward_scale.steps" in stored:
        found["envs.clocks.time"] = stored["reward_scale.steps"][:, 1]
    return found
