"""The error for bad input. It needs no JAX, so a bad flag is refused at once."""

import difflib
import os
import re
from collections.abc import Collection, Iterable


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


def refuse_url(path: str | os.PathLike) -> None:
    """Refuses a place to write such as gs://bucket/run, which would become a local folder `gs:`."""
    if match := re.match(r"(?i)([a-z][a-z0-9+]+):[/\\]", os.fspath(path)):
        raise InputError(
            f"{match[1]}://… is a URL, and runs are written to folders; mount the bucket, or copy "
            "the folder there afterwards"
        )
