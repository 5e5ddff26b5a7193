"""The checkpoint of a set of runs: which are finished, with what result, and any of their states.

A checkpoint is an `index-N.json`, written last; two are kept. States are saved in stacks, `part-N`,
as their runs finish or a checkpoint falls due, so that memory need not hold them. If the disk has
harmed the last checkpoint, the one before is opened.
"""

import dataclasses
import hashlib
import json
import shutil
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl import Agent, State
from jaxrl.errors import InputError
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.record import BEST, CHECKPOINT
from jaxrl.experiments.runs.upgrade import Note, journaled
from jaxrl.runtime import checkpoint, parallel, storage, upgrade
from jaxrl.runtime.arrays import Arrays
from jaxrl.runtime.checkpoint import numbered
from jaxrl.utils import wrap_keys


class Entry(NamedTuple):
    """Where any state of a run is, and what the run has come to."""

    part: int | None = None
    size: int = 0  # of the part
    place: int = 0  # in the part
    updates: int = 0
    stopped: bool = False
    diverged: bool = False
    result: Any = None  # for JSON, once it has finished


@dataclasses.dataclass
class Part:
    """An opened stack of states. They are of one program, so their shapes are found only once."""

    number: int | None
    format: int
    arrays: Arrays
    like: State | None = None


class Archive:
    """The checkpoint in a folder. Without a path it keeps the entries alone."""

    def __init__(self, run_dir: Path | None, name: str = CHECKPOINT):
        self._path = None if run_dir is None else Path(run_dir, name)
        self._indexes = numbered(self._path, "index", ".json")
        self._next = 1 + max([*self._indexes, *numbered(self._path, "part")], default=-1)
        self._opened: Part | None = None
        self.entries: dict[int, Entry] = {}
        self.note: Note = {}
        if self._path and not self._indexes:
            self.entries = {run: Entry(result=x) for run, x in journaled(self._path).items()}
        self._damaged: list[Path] = []
        while self._indexes and (damaged := self._open()):
            self._damaged.append(self._indexes.popitem()[1])
            if not self._indexes:
                raise InputError(f"{damaged} is damaged")
            warnings.warn(f"{damaged} is damaged, so the checkpoint before is opened", stacklevel=1)
        self._committed = {entry.part for entry in self.entries.values()}
        self._due = 0.0

    def _open(self) -> Path | None:
        """Reads the newest index. Returns it if it is damaged, or any such part that it adds."""
        *earlier, newest = self._indexes.values()
        if (index := _read_index(newest)) is None:
            return newest
        self.entries, self.note = index
        if not (before := earlier and _read_index(earlier[-1])):
            return None
        added = {x.part for x in self.entries.values()} - {x.part for x in before[0].values()}
        saves = (newest.with_name(f"part-{part}") / "save-0" for part in added - {None})
        return next((x for x in saves if not (x.is_dir() and checkpoint.is_sound(x))), None)

    def results(self) -> dict[int, Any]:
        """Returns each finished run's, in their order."""
        return {run: x.result for run, x in sorted(self.entries.items()) if x.result is not None}

    def finish(self, folder: Folder, results: dict[int, Any]) -> None:
        """Takes the results of runs that leave no state. It commits for 2% of the time at most."""
        self.entries |= {run: Entry(result=result) for run, result in results.items()}
        if (start := time.monotonic()) >= self._due:
            self.commit(folder, {})
            self._due = start + 50 * (time.monotonic() - start)

    def add(self, runs: list[int], states: State, scores: np.ndarray | None = None) -> None:
        """Saves a stack of states. It counts once it is committed."""
        (part,) = parallel.agree(self._next)
        self._next = part + 1
        if self._path is not None:
            checkpoint.save(self._path / f"part-{part}", states)
        for place, run in enumerate(runs):
            updates, stopped, diverged = (
                x[place].item() for x in (states.updates, states.stopped, states.diverged)
            )
            score = None if scores is None else float(scores[place])
            self.entries[run] = Entry(part, len(runs), place, updates, stopped, diverged, score)

    def commit(self, folder: Folder, note: Note) -> None:
        """Makes a checkpoint of all that was added, and removes what the last two do not need."""
        if self._path is None or not folder.writable:
            return
        index: dict[str, Any] = {"note": note, "runs": self.entries}
        index["sha256"] = _digest(index)
        folder.write(f"{self._path.name}/index-{self._next}.json", json.dumps(index).encode())
        self._next += 1
        if self._path.name == CHECKPOINT:
            folder.mark_saved()
        while self._damaged:
            self._damaged.pop().unlink()
        for old in list(numbered(self._path, "index", ".json").values())[:-2]:
            old.unlink()
        parts = {entry.part for entry in self.entries.values()}
        for number, part in numbered(self._path, "part").items():
            if number not in parts and number not in self._committed:
                shutil.rmtree(part)
        self._committed = parts

    def state(self, run: int, agent: Agent) -> State | None:
        """Returns any latest state of a run, in NumPy. A best one has no buffer."""
        if self._path is None or run not in self.entries:
            return None
        part = self._part(run)
        likes: Iterable[State] = [part.like] if part.like else upgrade.shapes(agent)
        if self._path.name == BEST:
            likes = (x.replace(buffer=None) for x in likes)
        path = self._path / f"part-{part.number}"
        state, part.like = storage.restore(agent, path, *self.arrays(run), likes)
        return state

    def load(self, run: int, agent: Agent) -> State:
        """Returns the state of a run that has one, as `Agent.load` would."""
        return wrap_keys(jax.device_put(self.state(run, agent)), self._part(run).like)

    def arrays(self, run: int) -> tuple[int, Arrays]:
        """Returns the format of a run's latest state, and its arrays by name."""
        part, place = self._part(run), self.entries[run].place
        return part.format, {name: x[place] for name, x in part.arrays.items()}

    def _part(self, run: int) -> Part:
        number = self.entries[run].part
        if self._opened is None or self._opened.number != number:
            try:
                about, arrays = checkpoint.read(Path(self._path or "", f"part-{number}"))
            except InputError as error:
                *earlier, newest = self._indexes.values()
                advice = f"; delete {newest} to go back to the checkpoint before" if earlier else ""
                raise InputError(f"{error}{advice}") from error
            self._opened = Part(number, about["format"], arrays)
        return self._opened


def _read_index(path: Path) -> tuple[dict[int, Entry], Note] | None:
    """Returns the entries and the note, unless it is damaged. Before format 3 it has no hash."""
    try:
        index = json.loads(path.read_bytes())
        stored = index.pop("sha256", None)
        entries = {int(run): Entry(*x) for run, x in index["runs"].items()}
        return (entries, index["note"]) if stored in (None, _digest(index)) else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _digest(index: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(index).encode()).hexdigest()
