"""Says in a user's own terms what is wrong with the result of their method.

These checks are on shapes, so they run while tracing, before anything compiles.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.errors import InputError


@dataclass(frozen=True)
class Method:
    """A method of a user's environment, network or stage."""

    owner: object
    name: str

    def error(self, cause: str) -> InputError:
        return InputError(f"{type(self.owner).__name__}.{self.name} {cause}")

    def __call__(self, *arguments: object) -> Any:
        """Returns the method's result. An error says whose method it came from."""
        with self.blamed():
            return getattr(self.owner, self.name)(*arguments)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.ConcretizationTypeError as error:
            raise self.error(
                "uses a traced value in an `if` or as a size. Use jnp.where, or declare the field "
                "with jaxrl.setting(default, static=True)"
            ) from error
        except (AssertionError, IndexError, TypeError) as error:
            error.add_note(f"in {type(self.owner).__name__}.{self.name}")
            raise

    def unpack(self, result: object, *names: str) -> Sequence[Any]:
        """Returns a result that has one value for each name, or refuses it."""
        values = result if isinstance(result, tuple | list) else [result]
        if len(values) != len(names):
            cause = f"must return {len(names)} values, ({', '.join(names)}), "
            cause += f"and it returns {len(values)}"
            if (self.name, len(values)) == ("step", 5):
                cause += ": gymnax 1.1 splits `done` in two. "
                cause += "jaxrl.envs.adapters.FiveValues adapts it"
            raise self.error(cause)
        if names[-1] in ("metrics", "info") and not isinstance(values[-1], dict):
            raise self.error(f"must give a dict as its {names[-1]}, if only {{}}")
        return values

    def require_shape(self, name: str, x: ArrayLike, shape: tuple[int, ...], meaning: str) -> None:
        if jnp.shape(x) != shape:
            raise self.error(
                f"gives a {name} of shape {jnp.shape(x)}; it must be {meaning}, here {shape}"
            )

    def require_alike(
        self, name: str, found: object, wanted: object, source: str, strict: bool = False
    ) -> None:
        """Refuses other fields, shapes or types. Unless `strict`, a Python number has any type."""
        ours, theirs = (
            {jax.tree_util.keystr(at): jax.typeof(x) for at, x in jax.tree.leaves_with_path(tree)}
            for tree in (found, wanted)
        )
        for path in ours | theirs:
            a, b = ours.get(path), theirs.get(path)
            if a is not None and b is not None and a.shape == b.shape:  # noqa: SIM102
                if a.dtype == b.dtype or (not strict and (a.weak_type or b.weak_type)):
                    continue
            shown = ["absent" if x is None else f"{x.dtype}{list(x.shape)}" for x in (a, b)]
            raise self.error(
                f"gives {name}{path} as {shown[0]}; it must be like {source}, {shown[1]}"
            )
