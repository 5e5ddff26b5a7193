"""Fits a baseline's constants to a user's own series, by a coordinate search."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

EPISODES, DAYS = 12, 4  # the most that are played, spread over the training days, and their length
MOVES = 4  # of a constant, at the most


def search(controller: Any, factors: Mapping[str, float], returns: Callable) -> Any:
    """Returns the controller, with each constant moved for as long as that clearly pays.

    `returns(controller, part)` has a return for each episode of that slice. A move must gain twice
    its standard error, so that constants which suit the site stay, and one lucky day moves none.
    """
    best, glance = returns(controller, slice(None)), slice(None, None, 4)
    for name, factor in factors.items():
        for own in (factor, 1 / factor):
            start = controller
            for _ in range(MOVES):
                tried = _moved(controller, name, own)
                if (returns(tried, glance) - best[glance]).sum() <= 0:  # as for most moves
                    break
                gains = (found := returns(tried, slice(None))) - best
                if gains.mean() <= 1e-6 + 2 * gains.std() / np.sqrt(len(gains)):
                    break
                controller, best = tried, found
            if controller is not start:
                break
    return controller


def _moved(controller: Any, name: str, factor: float) -> Any:
    """A share that an hour keeps is raised to that power, and so stays below 1."""
    *path, last = name.split(".")
    parents = [reduce(getattr, path[:i], controller) for i in range(len(path) + 1)]
    old = getattr(parents[-1], last)
    new = old**factor if last in ("slow", "fast") else old * factor
    for parent, field in zip(parents[::-1], [*path, last][::-1], strict=True):
        new = parent.replace(**{field: new})
    return new
