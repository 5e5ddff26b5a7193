"""An environment's parameters as settings, where some of them follow from others.

gymnax keeps CartPole's total mass in a field of its own, and leaves it to us to keep that true.
A derived field follows its formula until it is given a number, which pins it. As a setting it is
`None` while it follows, so a record of all settings pins nothing that was not pinned.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping

from flax import struct

from jaxrl import settings
from jaxrl.errors import InputError
from jaxrl.types import EnvParams

Formula = tuple[Callable, tuple[str, ...]]  # a function, and the fields that it takes

# Both tables go by the names of gymnax's modules, as importing it would start JAX's backend.
_FORMULAS: dict[str, dict[str, Formula]] = {
    "gymnax.environments.classic_control.cartpole": {
        "total_mass": (operator.add, ("masscart", "masspole")),
        "polemass_length": (operator.mul, ("masspole", "length")),
    }
}
_NEVER_READ = {
    "gymnax.environments.classic_control.acrobot": ("link_length_2",),
    "gymnax.environments.minatar.asterix": ("shot_cool_down",),
    "gymnax.environments.minatar.seaquest": ("ramp_interval", "enemy_move_interval"),
}


def read(params: EnvParams) -> dict[str, settings.Value]:
    """Returns the settings `env.NAME`, with `None` for a field that follows its formula."""
    found = settings.read(params, "env.")
    for name, (function, sources) in _formulas(params).items():
        value = function(*(getattr(params, x) for x in sources))
        if name not in _pinned(params) and _same(value, getattr(params, name)):
            found[f"env.{name}"] = None
    return found


def write(env: object, params: EnvParams, values: Mapping[str, object]) -> EnvParams:
    """Returns `params` with those of `values` that it has, and what follows from them."""
    for name in _NEVER_READ.get(type(env).__module__, ()):
        if f"env.{name}" in values and not _same(values[f"env.{name}"], getattr(params, name)):
            raise InputError(
                f"gymnax's {type(env).__name__} never reads env.{name}, so it would change "
                "nothing; leave it out"
            )
    if not (formulas := _formulas(params)):
        return settings.write(params, values, "env.")

    named = {name for name in formulas if f"env.{name}" in values}
    freed = {name for name in named if values[f"env.{name}"] is None}
    pinned = (_pinned(params) | named) - freed
    values = {key: x for key, x in values.items() if key not in {f"env.{x}" for x in freed}}
    params = settings.write(params, values, "env.")
    fields = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    for name, (function, sources) in formulas.items():
        if name in freed or (name not in pinned and any(f"env.{x}" in values for x in sources)):
            fields[name] = function(*(fields[x] for x in sources))
    kind: type = getattr(params, "_unpinned", type(params))
    return _with_pins(kind, pinned)(**fields)


def _formulas(params: EnvParams) -> dict[str, Formula]:
    modules = (kind.__module__ for kind in type(params).__mro__)
    return next((_FORMULAS[module] for module in modules if module in _FORMULAS), {})


def _pinned(params: EnvParams) -> frozenset[str]:
    return getattr(params, "_pinned", frozenset())


@functools.cache
def _with_pins(kind: type, pinned: frozenset[str]) -> type:
    """Returns the class that notes the pins. A class outlasts tracing, where a value does not."""
    notes = {"_pinned": pinned, "_unpinned": kind}
    return struct.dataclass(type(kind.__name__, (kind,), notes)) if pinned else kind


def _same(a: object, b: object) -> bool:
    """An array may be traced, and so counts as different."""
    return all(isinstance(x, int | float) for x in (a, b)) and a == b
