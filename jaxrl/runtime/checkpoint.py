"""Checkpoints, written by Orbax. Nothing is pickled, and nothing remembers its device.

A checkpoint's folder holds saves, `save-N`, each with every leaf of a tree under its path. A save
gets its name only once it is whole. The one before it is kept, in case the disk harms the last.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.errors import InputError
from jaxrl.runtime import parallel
from jaxrl.utils import Tree, is_key, wrap_keys

__all__: list[str] = []

FORMAT = 1


def save(path: str | os.PathLike, tree: Any, note: Any = None) -> None:
    """Writes `tree`, and a `note` for JSON, into the folder `path`. Every process must call it."""
    import orbax.checkpoint as ocp

    folder = Path(path).absolute()
    earlier = numbered(folder, "save")
    (number,) = parallel.agree(max(earlier, default=-1) + 1)
    arrays = ocp.args.StandardSave(parallel.to_host(_flatten(tree)))
    try:
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as writer:
            metadata = {"format": FORMAT, "note": note}
            writer.save(folder / f"save-{number}", args=arrays, custom_metadata=metadata)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot save to {path}; earlier saves are whole: {_cause(error)}") from error
    if jax.process_index() == 0:
        for old in list(earlier.values())[:-1]:
            shutil.rmtree(old)


def numbered(folder: Path | None, stem: str, suffix: str = "") -> dict[int, Path]:
    """Returns what a folder holds under names such as `save-3`, in order."""
    paths = folder.glob(f"{stem}-*") if folder else ()
    matches = ((re.fullmatch(rf"{stem}-(\d+){re.escape(suffix)}", p.name), p) for p in paths)
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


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

    def leaf(where: Any, shape: Any) -> jax.Array:
        return jax.device_put(
            arrays[_name(where)] if shape.size else np.zeros(shape.shape, shape.dtype)
        )

    return wrap_keys(jax.tree.map_with_path(leaf, like), like)


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[tuple[Any, Path, Any]]:
    """Yields a reader, and the last save's folder and metadata. Damage becomes an `InputError`."""
    import orbax.checkpoint as ocp

    saves = list(numbered(Path(path).absolute(), "save").values())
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
        advice = "; delete it to go back to the save before" if len(saves) > 1 else ""
        damaged = Path(path, saves[-1].name)
        raise InputError(f"{damaged} is damaged ({_cause(error)}){advice}") from error


def _cause(error: Exception) -> str:
    """Returns the gist of an error of Orbax's, without TensorStore's details in brackets."""
    text = str(error.__cause__ or error).partition("\n")[0]
    return re.split(r" \[\w+(?:=| locations)", text)[0][-300:]


def _check_fit(path: str | os.PathLike, saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name in sorted({*saved, *wanted}):
        shapes = [tuple(tree[name].shape) if name in tree else "absent" for tree in (saved, wanted)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{path} was saved by another agent: {name} is {shapes[0]} there, {shapes[1]} here"
            )


def _flatten(tree: Any) -> dict[str, jax.Array]:
    """Returns the leaves by name, as Orbax takes them: no typed keys, and no empty arrays."""
    return {
        _name(where): jax.random.key_data(x) if is_key(x) else x
        for where, x in jax.tree.leaves_with_path(tree)
        if np.size(x)
    }


def _name(where: Any) -> str:
    return jax.tree_util.keystr(where, simple=True, separator=".")
