"""Settings by dotted name: the plain fields of nested dataclasses, read, checked and replaced."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct

from jaxrl.errors import InputError, unknown
from jaxrl.types import Tree

Value: TypeAlias = bool | int | float | str | tuple | None  # what a setting holds

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def setting(
    default: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    static: bool = False,
    unit: str = "",
    help: str = "",
    **options: Any,
) -> Any:
    """Returns a dataclass field for a value in [low, high]. `--help` shows its `unit` and `help`.

    It is a pytree leaf, which can change without compiling again, unless it is `static`.
    Other `options` go to `dataclasses.field`.
    """
    about = {"range": (low, high), "help": f"{help} ({unit})" if unit else help}
    return struct.field(pytree_node=not static, default=default, metadata=about, **options)


def describe(node: object, prefix: str = "") -> dict[str, tuple[Value, str]]:
    """Returns the value and the help of each setting. An override keeps its base class's help."""
    found: dict[str, tuple[Value, str]] = {}
    for field in _fields(node):
        name, value = prefix + field.name, getattr(node, field.name)
        if dataclasses.is_dataclass(value):
            found |= describe(value, f"{name}.")
        elif _is_plain(value):
            bases = (getattr(x, "__dataclass_fields__", {}) for x in type(node).__mro__)
            helps = (x[field.name].metadata.get("help") for x in bases if field.name in x)
            found[name] = value, next(filter(None, helps), "")
    return found


def read(node: object, prefix: str = "") -> dict[str, Value]:
    """Returns the settings of a dataclass and of those inside it, each name after `prefix`."""
    return {name: value for name, _, value in _walk(node, prefix)}


def check(node: object, prefix: str = "") -> None:
    """Raises `InputError` for a setting of the wrong kind or out of its range."""
    for name, field, value in _walk(node, prefix):
        _convert_field(name, value, field, value)


def write(node: Tree, values: Mapping[str, object], prefix: str = "") -> Tree:
    """Returns `node` with those of `values` that name one of its fields, converted and checked."""
    changes = {}
    for field in _fields(node):
        name, old = prefix + field.name, getattr(node, field.name)
        if name in values:
            changes[field.name] = _convert_field(name, values[name], field, old)
        elif dataclasses.is_dataclass(old) and any(n.startswith(f"{name}.") for n in values):
            changes[field.name] = write(old, values, f"{name}.")
    return dataclasses.replace(node, **changes) if changes else node  # type: ignore[type-var]


def names(node: object, prefix: str = "") -> list[str]:
    """Returns the names that `write` takes: those of `read`, and those now holding a JAX scalar."""
    return [name for name, _, _ in _walk(node, prefix, traced=True)]


def floats(node: object, prefix: str = "") -> list[str]:
    """Returns those of `names` that hold a float, or may."""
    return [
        name
        for name, field, value in _walk(node, prefix, traced=True)
        if float in (field.type, *get_args(field.type))
        or jnp.issubdtype(getattr(value, "dtype", type(value)), jnp.floating)
        if not isinstance(value, tuple | list)
    ]


def convert(name: str, value: Any, declared: object, old: object) -> Any:
    """Returns `value` as the type `declared`, or as that of `old` if the annotation is no help."""
    if isinstance(value, np.generic):
        value = value.item()
    if get_origin(declared) is Annotated:
        declared = get_args(declared)[0]
    options = get_args(declared)
    if isinstance(value, dict | list) and not _is_plain(value):
        raise InputError(f"{name} must be a plain value, not {value!r}")
    if callable(value) and float in (declared, *options):
        raise InputError(
            f"{name} must be a number; give a schedule by the agent's set({{{name!r}: schedule}})"
        )
    if value is None and "none" in options and None not in options:  # as a flag's text is read
        value = "none"
    if not _is_plain(value) or (value is None and (old is None or NoneType in options)):
        return value  # an array may be a tracer, and cannot be checked
    if get_origin(declared) in (Union, UnionType):
        return convert(name, value, _alternative(value, options), old)
    if get_origin(declared) is Literal:
        if value not in options:
            raise unknown(name, str(value), options)
        return value
    is_single = declared in tuple(_KINDS) and not isinstance(value, tuple | list)
    if get_origin(declared) is tuple or (isinstance(old, tuple) and not is_single):
        items = value if isinstance(value, tuple | list) else [value]
        kinds, olds = [x for x in options if x is not ...], old if isinstance(old, tuple) else ()
        return tuple(convert(name, x, _at(kinds, i), _at(olds, i)) for i, x in enumerate(items))

    kind = next((k for k in (declared, type(old)) if k in tuple(_KINDS)), None)
    if kind is None or (type(value) is kind and kind is not float):
        return value
    is_number = type(value) in (int, float) and abs(value) <= np.finfo(np.float32).max.item()
    if is_number and (kind is float or (kind is not str and value == kind(value))):
        return kind(value)
    raise InputError(f"{name} must be {_KINDS[kind]}, not {value!r}")


def _alternative(value: object, options: tuple) -> object:
    """Returns the member of a union that a value belongs to, or else the first that we know."""

    def holds(option: object) -> bool:
        kind = get_origin(option) or option
        if kind is Literal:
            return value in get_args(option)
        if isinstance(value, tuple | list):
            return kind in (tuple, list, Sequence)
        return type(value) is kind

    known = (x for x in options if (get_origin(x) or x) in (*_KINDS, tuple, Literal))
    return next(filter(holds, options), None) or next(known, object)


def _at(items: Sequence, place: int) -> object:
    """Returns what a tuple's item at `place` is to be like. The last stands for any further."""
    return items[min(place, len(items) - 1)] if items else None


def _convert_field(name: str, value: object, field: dataclasses.Field, old: object) -> object:
    value = convert(name, value, field.type, old)
    low, high = field.metadata.get("range", (-math.inf, math.inf))
    for x in value if isinstance(value, tuple) else [value]:
        if isinstance(x, int | float) and not low <= x <= high:
            bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise InputError(f"{name} must be {bounds}, not {x!r}")
        if isinstance(x, int) and abs(x) >= 2**31:
            raise InputError(f"{name} must fit in 32 bits, and {x} does not")
    return value


def _walk(
    node: object, prefix: str, traced: bool = False
) -> Iterator[tuple[str, dataclasses.Field, Any]]:
    for field in _fields(node):
        value = getattr(node, field.name)
        if dataclasses.is_dataclass(value):
            yield from _walk(value, f"{prefix}{field.name}.", traced)
        elif field.type is float and callable(value):
            convert(prefix + field.name, value, float, None)  # which refuses it
        elif _is_plain(value) or (traced and getattr(value, "shape", None) == ()):
            yield prefix + field.name, field, value


def _fields(node: object) -> list[dataclasses.Field]:
    if not dataclasses.is_dataclass(node):
        return []
    flax_own = ("name", "parent") if isinstance(node, nn.Module) else ()
    return [
        field
        for field in dataclasses.fields(node)
        if field.name not in flax_own and field.metadata.get("setting", True)
    ]


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(_is_plain(x) for x in value)
    return value is None or isinstance(value, int | float | str)
