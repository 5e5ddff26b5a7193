"""The checkpoint of a set of runs: which are finished, with what result, and any of their states.

A checkpoint is an `index-N.json`, written last; two are kept. States are saved in stacks, `part-N`,
as their runs finish or a checkpoint falls due, so that memory need not hold them. If the disk has
harmed the last checkpoint, the one before is opened.
"""

import hashlib
import json
import shutil
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl import Agent, State
from jaxrl.errors import InputError
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.record import CHECKPOINT
from jaxrl.runtime import checkpoint, parallel, storage, upgrade
from jaxrl.runtime.checkpoint import numbered


class Entry(NamedTuple):
    """Where any state of a run is, and what the run has come to."""

    part: int | None = None
    size: int = 0  # of the part
    place: int = 0  # in the part
    updates: int = 0
    stopped: bool = False
    diverged: bool = False
    result: Any = None  # for JSON, once it has finished


class Archive:
    """The checkpoint in a folder. Without a path it keeps the entries alone."""

    def __init__(self, run_dir: Path | None, name: str = CHECKPOINT):
        self._path = None if run_dir is None else Path(run_dir, name)
        self._indexes = numbered(self._path, "index", ".json")
        self._next = 1 + max([*self._indexes, *numbered(self._path, "part")], default=-1)
        self._opened: tuple[int | None, Any] = (-1, None)
        self.entries: dict[int, Entry] = {}
        self.note: dict[str, Any] = {}
        self._damaged: list[Path] = []
        while self._indexes and (damaged := self._open()):
            self._damaged.append(self._indexes.popitem()[1])
            if not self._indexes:
                raise InputError(f"{damaged} is damaged")
            warnings.warn(f"{damaged} is damaged, so the checkpoint before is opened", stacklevel=1)
        self.number = max(self._indexes, default=None)  # of the checkpoint that was opened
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

    def add(self, runs: list[int], states: State, scores: Any = None) -> None:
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

    def commit(self, folder: Folder, note: dict[str, Any]) -> None:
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

    def state(self, run: int, agent: Agent, whole: bool = True) -> State | None:
        """Returns any latest state of a run, in NumPy. Unless `whole`, it has no buffer."""
        if self._path is None or (entry := self.entries.get(run)) is None:
            return None
        likes = (x if whole else x.replace(buffer=None) for x in upgrade.shapes(agent))
        return storage.restore(agent, self._path / f"part-{entry.part}", *self.arrays(run), likes)[
            0
        ]

    def arrays(self, run: int) -> tuple[int, dict[str, np.ndarray]]:
        """Returns the format of a run's latest state, and its arrays by name."""
        entry = self.entries[run]
        if self._opened[0] != entry.part:
            try:
                self._opened = (
                    entry.part,
                    checkpoint.read(Path(self._path or "", f"part-{entry.part}")),
                )
            except InputError as error:
                raise InputError(f"{error}{self._advice()}") from error
        about, stack = self._opened[1]
        return about["format"], {name: x[entry.place] for name, x in stack.items()}

    def _advice(self) -> str:
        if len(self._indexes) < 2:
            return ""
        return f"; delete {self._indexes[max(self._indexes)]} to go back to the checkpoint before"


def _read_index(path: Path) -> tuple[dict[int, Entry], dict[str, Any]] | None:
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
