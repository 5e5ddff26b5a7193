"""PPO's settings for each suite of benchmarks. `recipes.toml` holds them."""

import functools
import tomllib
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

from jaxrl.errors import InputError, unknown


def settings(recipe: str, algo: str = "ppo") -> dict[str, Any]:
    """Returns those of a recipe, such as "minatar", as `Agent.set` takes them."""
    if recipe.lower() not in by_name():
        raise unknown("recipe", recipe, by_name())
    if algo != "ppo":
        raise InputError(f"the recipe {recipe} is for ppo, and not for {algo}")
    return dict(by_name()[recipe.lower()]["settings"])


def for_env(name: str) -> str | None:
    """Returns the recipe for an environment's name, if its suite has one."""
    return next((k for k, x in by_name().items() if fnmatchcase(name.lower(), x["names"])), None)


@functools.cache
def by_name() -> dict[str, Any]:
    """Returns each recipe's table, with its `names` and `settings`."""
    return tomllib.loads((resources.files("jaxrl") / "recipes.toml").read_text("utf-8"))
