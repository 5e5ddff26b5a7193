"""Keeps the warnings of the command under way, for its `summary.json`. It needs no JAX."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_KEPT: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@contextmanager
def collected() -> Iterator[None]:
    """Keeps each warning that is given within, and passes it on as the caller's filters say."""
    if _KEPT.get() is not None:
        yield
        return
    filters, show = list(warnings.filters), warnings.showwarning
    kept: list[str] = []
    passed: set[str] = set()

    def keep(message: Any, category: type[Warning], file: str, line: int, *_: Any) -> None:
        if (text := str(message)) in passed:
            return
        passed.add(text)
        if issubclass(category, UserWarning):
            kept.append(text)
        with warnings.catch_warnings():
            warnings.filters, warnings.showwarning = filters, show
            warnings.warn_explicit(message, category, file, line)

    token = _KEPT.set(kept)
    try:
        with warnings.catch_warnings():
            # Whoever reads the folder is told, even if the caller has silenced the warnings.
            warnings.filterwarnings("always", category=UserWarning, module="jaxrl")
            warnings.showwarning = keep  # type: ignore[assignment]
            yield
    finally:
        _KEPT.reset(token)


def so_far() -> list[str]:
    return list(dict.fromkeys(_KEPT.get() or ()))


def recall(earlier: Iterable[str]) -> None:
    """Keeps those that a run gave before it was resumed."""
    if (kept := _KEPT.get()) is not None:
        kept[:0] = earlier
