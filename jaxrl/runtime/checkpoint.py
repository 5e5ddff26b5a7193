"""Checkpoints, written by Orbax. Nothing is pickled, and nothing remembers its device.

A checkpoint's folder holds saves, `save-N`, each with every leaf of a tree under its path. A save
gets its name only once it is whole, and lists a checksum of each of its files. The one before it
is kept, and is opened if the disk has harmed the last.
"""

import hashlib
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxrl.errors import InputError, refuse_url
from jaxrl.runtime import arrays, parallel

if TYPE_CHECKING:  # Orbax takes a second to import
    from orbax.checkpoint import Checkpointer, StandardCheckpointer

FORMAT = 3
CHECKSUMS = "SHA256SUMS"  # as `sha256sum` writes them


def save(
    path: str | os.PathLike, tree: object, note: object = None, playing: object = None
) -> None:
    """Writes `tree` and two values for JSON into the folder `path`. Each process must call it."""
    import orbax.checkpoint as ocp

    refuse_url(path)
    folder = Path(path).absolute()
    earlier = numbered(folder, "save")
    (number,) = parallel.agree(max(earlier, default=-1) + 1)
    leaves, draft = parallel.to_host(arrays.of(tree)), f"save-{number}.draft"
    # Orbax joins an OCDBT store's parts by a glob, in which brackets would match other names.
    handler = ocp.StandardCheckpointHandler(use_ocdbt="[" not in str(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _reachable(folder) as place, ocp.Checkpointer(handler) as writer:
            metadata = {"format": FORMAT, "note": note, "playing": playing}
            saved = ocp.args.StandardSave(leaves)
            writer.save(place / draft, args=saved, force=True, custom_metadata=metadata)
            if jax.process_index() == 0:
                _check_opens(writer, place / draft, leaves)
                (folder / draft / CHECKSUMS).write_bytes(b"".join(_checksums(folder / draft)))
                (folder / draft).rename(folder / f"save-{number}")
    except (OSError, ValueError) as error:
        raise OSError(f"cannot save to {path}; earlier saves are whole: {_cause(error)}") from error
    if jax.process_index() == 0:
        kept = next(filter(is_sound, reversed(earlier.values())), None)
        for old in set(earlier.values()) - {kept}:
            shutil.rmtree(old)
    parallel.agree(number)  # No process may look for the save before it has its name.


def is_sound(save: Path) -> bool:
    """Returns whether a save's files are as they were written. Before format 3, none can tell."""
    if not (save / CHECKSUMS).is_file():
        return True
    return set((save / CHECKSUMS).read_bytes().splitlines(keepends=True)) <= set(_checksums(save))


def _checksums(save: Path) -> list[bytes]:
    lines = []
    for path in sorted(x for x in save.rglob("*") if x.is_file()):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        lines.append(os.fsencode(f"{digest}  {path.relative_to(save).as_posix()}\n"))
    return lines


def _check_opens(writer: "Checkpointer", save: Path, leaves: arrays.Arrays) -> None:
    """Removes a save whose arrays cannot all be found again, before it displaces a good one."""
    try:
        found = writer.metadata(save).item_metadata.tree
        if {k: tuple(x.shape) for k, x in found.items()} != {k: x.shape for k, x in leaves.items()}:
            raise ValueError("it lacks arrays")
    except Exception as error:  # Orbax raises many kinds
        shutil.rmtree(save, ignore_errors=True)
        raise OSError(f"the save did not open again ({_cause(error)})") from None


@contextmanager
def _reachable(folder: Path) -> Iterator[Path]:
    """Yields the folder, or a link to it if TensorStore would take its name for something else."""
    if os.name == "nt" or not re.search(r"\\|\.__lock", str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "checkpoint")).symlink_to(folder)
        yield link


def numbered(folder: Path | None, stem: str, suffix: str = "") -> dict[int, Path]:
    """Returns what a folder holds under names such as `save-3`, in order."""
    paths = folder.glob(f"{stem}-*") if folder else ()
    matches = ((re.fullmatch(rf"{stem}-(\d+){re.escape(suffix)}", p.name), p) for p in paths)
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def read(path: str | os.PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns a save's `format`, `note` and any `playing`; and its arrays by name."""
    with _reading(path) as (reader, folder, metadata):
        wanted = {
            name: np.empty(x.shape, x.dtype) for name, x in metadata.item_metadata.tree.items()
        }
        return metadata.custom_metadata, reader.restore(folder, wanted)


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[tuple["StandardCheckpointer", Path, Any]]:
    """Yields a reader, and the last sound save's folder and metadata, or raises `InputError`."""
    import orbax.checkpoint as ocp

    saves = list(numbered(Path(path).absolute(), "save").values())
    if not saves:
        raise InputError(f"{path} holds no checkpoint")
    while not is_sound(saves[-1]):
        damage = f"{Path(path, saves.pop().name)} is damaged (its checksums do not match)"
        if not saves:
            raise InputError(damage)
        warnings.warn(f"{damage}, so the save before it is opened", stacklevel=1)
    try:
        with _reachable(saves[-1].parent) as place, ocp.StandardCheckpointer() as reader:
            metadata = reader.metadata(place / saves[-1].name)
            if (version := metadata.custom_metadata["format"]) > FORMAT:
                raise InputError(
                    f"{path} has format {version}, and this jaxrl reads up to {FORMAT}; upgrade it"
                )
            yield reader, place / saves[-1].name, metadata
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
