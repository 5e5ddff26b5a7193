"""The error for bad input. It needs no JAX, so a bad flag is refused at once."""

import difflib
from collections.abc import Collection, Iterable

__all__: list[str] = []


class InputError(ValueError):
    """A bad setting or file. The command line prints its message and exits 2."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Returns the one of `known` that is most like `name`."""

    def likeness(other: str) -> float:
        # People leave out a prefix or a suffix: `clip` for `ppo.clip`, `Pong` for `Pong-misc`.
        forms = (other, other.rpartition(".")[2], other.partition("-")[0])
        return max(difflib.SequenceMatcher(None, name.lower(), f.lower()).ratio() for f in forms)

    return max(known, key=likeness)


def unknown(kind: str, name: str, known: Collection[str]) -> InputError:
    """Returns the error for a name that is not among `known`."""
    return InputError(
        f"unknown {kind} {name!r}; the nearest is {nearest(name, known)!r}. "
        f"Choose from: {', '.join(known)}"
    )
