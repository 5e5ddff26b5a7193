"""Checkpoints, written by Orbax. Nothing is pickled.

A checkpoint's folder holds one numbered subfolder, which holds each leaf of a tree under its path.
A save writes the next number and only then removes the last, so one whole save is always there.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import parallel
from jaxrl.utils import InputError, Tree, is_key

__all__: list[str] = []

FORMAT = 1
_ORBAX_MARK = "_CHECKPOINT_METADATA"


def save(path: str | os.PathLike, tree: Any, note: Any = None) -> None:
    """Writes `tree`, and a `note` for JSON, into the folder `path`, replacing any earlier save."""
    import orbax.checkpoint as ocp

    folder = Path(path).absolute()
    earlier = _saves(folder)
    target = folder / str(int(earlier[-1].name) + 1 if earlier else 0)
    arrays = parallel.to_host(_flatten(tree))  # as NumPy's, they remember no devices
    with ocp.StandardCheckpointer() as writer:
        writer.save(target, arrays, custom_metadata={"format": FORMAT, "note": note})
    for old in earlier if jax.process_index() == 0 else ():
        shutil.rmtree(old)


def exists(path: str | os.PathLike) -> bool:
    """Returns whether a save into `path` has ever been finished."""
    return bool(_saves(Path(path)))


def note(path: str | os.PathLike) -> Any:
    """Returns the note that was saved in `path`."""
    with _reading(path) as (_, _, metadata):
        return metadata.custom_metadata["note"]


def load(path: str | os.PathLike, like: Tree) -> Tree:
    """Returns the tree saved in `path`, on the default device. `like` gives its shapes."""
    shapes = jax.eval_shape(_flatten, like)
    with _reading(path) as (reader, folder, metadata):
        _check_fit(path, metadata.item_metadata.tree, shapes)
        arrays = reader.restore(folder, {k: np.empty(x.shape, x.dtype) for k, x in shapes.items()})

    def leaf(where: Any, shape: Any) -> Any:
        x = jnp.asarray(arrays[_name(where)]) if shape.size else jnp.zeros(shape.shape, shape.dtype)
        return jax.random.wrap_key_data(x) if is_key(shape) else x

    return jax.tree.map_with_path(leaf, like)


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[tuple[Any, Path, Any]]:
    """Yields a reader, and the last save's folder and metadata. Damage becomes an `InputError`."""
    import orbax.checkpoint as ocp

    saves = _saves(Path(path).absolute())
    if not saves:
        raise InputError(f"{path} holds no checkpoint")
    try:
        with ocp.StandardCheckpointer() as reader:
            metadata = reader.metadata(saves[-1])
            if (version := metadata.custom_metadata["format"]) != FORMAT:
                raise InputError(
                    f"{path} has format {version}, and this jaxrl reads {FORMAT}; upgrade it"
                )
            yield reader, saves[-1], metadata
    except InputError:
        raise
    except Exception as error:  # Orbax raises the bare class for a damaged array
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path} is damaged and cannot be read: {cause}") from error


def _check_fit(path: str | os.PathLike, saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name in sorted({*saved, *wanted}):
        shapes = [tuple(tree[name].shape) if name in tree else "absent" for tree in (saved, wanted)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{path} was saved by another agent: {name} is {shapes[0]} there, {shapes[1]} here"
            )


def _saves(folder: Path) -> list[Path]:
    marks = folder.glob(f"*/{_ORBAX_MARK}")
    return sorted((m.parent for m in marks if m.parent.name.isdecimal()), key=lambda p: int(p.name))


def _flatten(tree: Any) -> dict[str, jax.Array]:
    """Returns the leaves by name, as Orbax takes them: no typed keys, and no empty arrays."""
    return {
        _name(where): jax.random.key_data(x) if is_key(x) else x
        for where, x in jax.tree.leaves_with_path(tree)
        if x.size
    }


def _name(where: Any) -> str:
    return jax.tree_util.keystr(where, simple=True, separator=".")
