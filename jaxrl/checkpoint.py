"""Checkpoints, written by Orbax. Nothing is pickled.

A checkpoint's folder holds one numbered subfolder, which holds each leaf of a tree under its path.
A save writes the next number and only then removes the last, so one whole save is always there.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.utils import InputError, Tree, is_key

__all__: list[str] = []

FORMAT = 1
_ORBAX_MARK = "_CHECKPOINT_METADATA"


def save(path: str | os.PathLike, tree: Any) -> None:
    """Writes `tree` into the folder `path`, in place of any earlier save there."""
    import orbax.checkpoint as ocp

    folder = Path(path).absolute()
    earlier = _saves(folder)
    target = folder / str(int(earlier[-1].name) + 1 if earlier else 0)
    with ocp.StandardCheckpointer() as writer:
        writer.save(target, _flatten(tree), custom_metadata={"format": FORMAT})
    for old in earlier:
        shutil.rmtree(old)


def load(path: str | os.PathLike, like: Tree) -> Tree:
    """Returns the tree saved in `path`, on the present device. `like` gives its shapes."""
    import orbax.checkpoint as ocp

    saves = _saves(Path(path).absolute())
    if not saves:
        raise InputError(f"{path} holds no checkpoint")
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    wanted = {
        name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here)
        for name, x in jax.eval_shape(_flatten, like).items()
    }
    try:
        with ocp.StandardCheckpointer() as reader:
            _check_fit(path, reader.metadata(saves[-1]), wanted)
            arrays = reader.restore(saves[-1], wanted)
    except InputError:
        raise
    except Exception as error:  # Orbax raises the bare class for a damaged array
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path} is damaged and cannot be read: {cause}") from error

    def leaf(where: Any, shape: Any) -> Any:
        if not shape.size:
            return jnp.zeros(shape.shape, shape.dtype)
        # By way of the host: an array tied to its device would compile the loop again.
        x = jnp.asarray(jax.device_get(arrays[_name(where)]))
        return jax.random.wrap_key_data(x) if is_key(shape) else x

    return jax.tree.map_with_path(leaf, like)


def _check_fit(path: str | os.PathLike, metadata: Any, wanted: dict[str, Any]) -> None:
    version = metadata.custom_metadata["format"]
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, and this jaxrl reads {FORMAT}; upgrade it")
    saved = metadata.item_metadata.tree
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
