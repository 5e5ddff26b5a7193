"""Brings the arrays of an older checkpoint to today's format, so that they play as they did."""

import re
from typing import Any

import numpy as np

from jaxrl.learning.normalization import RESOLUTION
from jaxrl.learning.reward_scale import OFF

__all__: list[str] = []

# The leaves that format 1 lacks, and the values that do what it did.
_ADDED = {
    r"(obs_moments|reward_scale\.moments|memory\..*)\.rounding": 0,
    r"reward_scale\.steps": 0,
    r"reward_scale\.centring": (0, 0, 0, OFF),
    r"action_range\.(centre|bounded)": 0,
    r"action_range\.radius|truncates": 1,
}


def added(version: int, shapes: dict[str, Any], stored: dict[str, Any]) -> dict[str, np.ndarray]:
    """Returns those of the leaves in `shapes` that are newer than a checkpoint."""
    return {
        name: np.full(like.shape, value, like.dtype)
        for name, like in shapes.items()
        for pattern, value in _ADDED.items()
        if version == 1 and name not in stored and re.fullmatch(pattern, name)
    }


def changed(version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns new values for the leaves whose meaning has changed."""
    if version > 1 or "obs_moments.variance" not in arrays:
        return {}
    # Its observations' variance had a floor of 1e-8, whatever their units.
    variance, mean = arrays["obs_moments.variance"], arrays["obs_moments.mean"]
    return {"obs_moments.variance": np.maximum(variance + 1e-8 - (RESOLUTION * mean) ** 2, 0)}
