"""A run's folder: how it is claimed, and what is written there."""

import dataclasses
import io
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import IO

import jax
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import CHOSEN
from jaxrl.experiments.runs import marks, notices, own_code
from jaxrl.experiments.runs import record as records
from jaxrl.experiments.runs.record import BEST, CHECKPOINT
from jaxrl.experiments.runs.result import Result
from jaxrl.runtime import parallel

_DIGITS = "%.9g"  # which keep a float32 exactly
_OURS = ("config.json", "summary.json", CHECKPOINT, "tensorboard")
_UNSAVED = ".unsaved"  # is there from a run's start until its first checkpoint, or its end
_SETTING_FLAGS = ("set", "num_envs", "grid", "schedule")


class Folder:
    """Where a command writes. Nothing is written without a path, or by a process but the first.

    `config.json` gets all that decides the result: the config's flags, and over them `record`.
    `files` are patterns for the tables and pictures that the command will write: a folder that
    holds any is refused.
    """

    def __init__(self, config: Command, files: Iterable[str], record: Mapping[str, object] = {}):
        self.path = None if config.out is None else Path(config.out)
        record = {"command": config.command(), **config.flags(), **record}
        record |= {k: str(own_code.resolve(x)) for k in CHOSEN if _is_object(x := record.get(k))}
        if "settings" in record:  # they hold what these flags asked for
            record = {k: x for k, x in record.items() if k not in _SETTING_FLAGS}
        self.writable = self.path is not None and jax.process_index() == 0
        self._record = json.loads(json.dumps(record, default=_plain))
        digest = zlib.crc32(json.dumps(self._record, sort_keys=True).encode()) >> 1
        if not parallel.alike(digest):
            raise InputError("the processes were given different flags")
        self._record["inputs"] = records.fingerprints(config) if self.writable else {}
        self._old: records.Record = {}  # of the run that is resumed
        self._was_finished, self._made = False, 0
        refusal = None
        try:
            if self.path is not None and self.writable:
                self._claim(self.path, list(files), config)
        except InputError as error:
            refusal = error
        except OSError as error:
            refusal = InputError(f"--out {self.path}: {error.strerror or error}")
        if parallel.agree(refusal is not None) == [1]:
            raise refusal or InputError(f"--out {self.path} was refused; process 0 says why")

    def _claim(self, path: Path, files: list[str], config: Command) -> None:
        resume = getattr(config, "resume", None)
        if self._was_fruitless(path, files):
            with self.locked():  # which refuses if it is only still compiling
                self.begin()
            return
        if old := records.resumed(config):
            if changed := records.difference(old, self._record, config):
                raise InputError(f"--resume {path}: {changed}")
            records.warn_of_changes(old, config)
            self._old, self._was_finished = old, (path / "summary.json").exists()
            return
        if path.exists() and not (resume is None and self._was_interrupted(path, config)):
            scored = (BEST, "evaluations.*") if getattr(config, "eval_every", None) else ()
            _check_free(path, [*_OURS, *files, *scored], resume is not None)
        path.mkdir(parents=True, exist_ok=True)
        (path / _UNSAVED).touch()
        self.begin()

    def _was_fruitless(self, path: Path, files: list[str]) -> bool:
        """Returns whether this command failed there before it made anything, as for memory."""
        if not (path / _UNSAVED).exists() or _holds_results(path, files):
            return False
        is_begun = (path / "config.json").exists()
        return is_begun and records.read_record(path)["command"] == self._record["command"]

    def _was_interrupted(self, path: Path, config: Command) -> bool:
        """Returns whether a folder holds just this command, unfinished. It is then begun again."""
        if not (path / "config.json").is_file() or (path / "summary.json").exists():
            return False
        with suppress(InputError):  # another program's config.json is refused as any file is
            old = records.read_record(path)
            same_files = old.get("inputs") == self._record["inputs"]
            return same_files and not records.difference(old, self._record, config)
        return False

    def check_checkpoint(self) -> None:
        """Refuses to go on from the checkpoint that this process sees, if it is not the run's."""
        number = records.last_checkpoint(self.path)
        if not parallel.alike(-1 if number is None else number):
            raise InputError(f"--out {self.path} must be one folder that all the processes share")
        path = self.path or Path()
        lost = number is None and bool(self._old) and not (path / _UNSAVED).exists()
        lost = lost and (self._was_finished or _holds_results(path, ["metrics.csv"]))
        if parallel.agree(lost) == [1]:
            raise InputError(
                f"--resume: {path} holds a run, but no checkpoint; restore {path / CHECKPOINT}, "
                "or begin again in another folder"
            )

    def mark_saved(self) -> None:
        """Notes that the run has a checkpoint, so that its loss is not taken for a fresh start."""
        if self.path is not None and self.writable:
            (self.path / _UNSAVED).unlink(missing_ok=True)

    def check_steps(self, steps: float, first_asked: float, made: int) -> None:
        """Refuses fewer steps than before, unless that only cuts short an extension under way."""
        before = self._old.get("steps") or 0
        if steps < before and (steps < first_asked or steps <= made):
            raise InputError(
                f"--resume: --steps was {before:,.0f} in {self.path}; it must be at "
                f"least the {first_asked:,.0f} first asked for, and above the {made:,} made"
            )
        self._made = made
        if first_asked != steps:
            self._record["horizon_steps"] = first_asked

    def begin(self) -> None:
        """Marks the run as under way. A resumed one calls it once its checkpoint has opened."""
        if self.path is not None and self.writable:
            (self.path / "summary.json").unlink(missing_ok=True)
        record = {name: x for name, x in self._record.items() if name != "inputs"}
        self.write_json("config.json", {"format_version": records.FORMAT, **record, **self._how()})

    def _how(self) -> records.Record:
        """Returns the files and the platform at the run's start, and each change of them since."""
        now = {"inputs": self._record["inputs"], **_platform()}
        if not self._old:
            return now
        first = {name: self._old[name] for name in now if name in self._old}
        later = self._old.get("resumed", [])
        if {name: [first, *later][-1].get(name) for name in now} != now:
            later = [*later, ({"env_steps": self._made} if self._made else {}) | now]
        return first | ({"resumed": later} if later else {})

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second `--resume` out of a run that is still going."""
        with ExitStack() as exits:
            if self.path is not None and self.writable and sys.platform != "win32":
                import fcntl

                exits.callback(os.close, handle := os.open(self.path, os.O_RDONLY))
                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:  # some clusters' file systems have no locks at all
                    if isinstance(error, BlockingIOError):
                        raise InputError(f"--out {self.path} is in use by another run") from None
            yield

    def write_json(self, name: str, value: object) -> None:
        self.write(name, (json.dumps(_strict(value), indent=2) + "\n").encode())

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(name, _csv(table, header=True))

    def write_figure(self, name: str, figure: Figure) -> None:
        if self.writable:
            kind, picture = name.rpartition(".")[2], io.BytesIO()
            undated = {"CreationDate": None} if kind == "pdf" else None
            with rc_context({"pdf.fonttype": 42}):  # journals refuse the default's Type 3 fonts
                figure.savefig(picture, format=kind, dpi=120, metadata=undated)
            self.write(name, picture.getvalue())

    def write(self, name: str, data: bytes) -> None:
        """Writes a file whole or not at all."""
        if self.path is None or not self.writable:
            return
        target = self.path / name
        target.parent.mkdir(exist_ok=True)
        draft = target.with_name(f".{target.name}.draft")
        with _writing(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)

    def finish(self, result: Result) -> Result:
        """Writes the summary, with any `warnings`. A folder that has one is complete."""
        if given := notices.so_far():
            result = dataclasses.replace(result, summary=result.summary | {"warnings": given})
        self.mark_saved()
        self.write_json("summary.json", result.summary)
        return result


class Log:
    """A CSV file. Resuming cuts it back to the `mark` that `sync` gave for the checkpoint."""

    def __init__(self, folder: Folder, name: str, mark: marks.Mark | None = None):
        self._path = folder.path / name if folder.path and folder.writable else None
        self._memory, self._write = io.BytesIO(), partial(folder.write, name)
        self._lines = 0
        self._columns: list[str] | None = None
        if self._path is None:
            return
        kept = marks.kept_lines(self._path, mark) if mark else []
        folder.write(name, b"".join(line + marks.END for line in kept))
        self._lines = len(kept)
        if kept:
            self._columns = list(pd.read_csv(self._path, nrows=0))

    def add(self, rows: pd.DataFrame) -> None:
        if rows.empty:
            return
        self._columns = self._columns or list(rows)
        self._widen(rows.columns)
        self._append(_csv(rows.reindex(columns=self._columns), header=self._lines == 0))

    def add_numbers(self, *rows: Mapping[str, float]) -> None:
        """Adds rows as `add` would. pandas takes nearly as long for one as a GPU for an update."""
        if self._columns is None:
            return self.add(pd.DataFrame(rows))
        self._widen(name for row in rows for name in row)
        lines = (",".join(_cell(row.get(x, math.nan)) for x in self._columns) for row in rows)
        self._append(b"".join(line.encode() + marks.END for line in lines))

    def _widen(self, given: Iterable[str]) -> None:
        """A new name, as of a sweep's next method, gets a column that is empty in earlier rows."""
        assert self._columns is not None
        if not (names := list(dict.fromkeys(x for x in given if x not in self._columns))):
            return
        self._columns += names
        old = self._path.read_bytes() if self._path else self._memory.getvalue()
        header, *lines = old.splitlines()
        data = header + b"," + _csv(pd.DataFrame(columns=names), header=True)
        data += b"".join(line + b"," * len(names) + marks.END for line in lines)
        if self._path:
            self._write(data)
        else:
            self._memory.seek(0)
            self._memory.write(data)

    def _append(self, data: bytes) -> None:
        if self._path is None:
            self._memory.write(data)
        else:
            with _writing(self._path, "ab") as file:
                file.write(data)
        self._lines += data.count(b"\n")

    def sync(self) -> marks.Mark:
        """Returns the mark for a checkpoint, once that much is surely on the disk."""
        if self._path is not None:
            with _writing(self._path, "ab") as file:
                os.fsync(file.fileno())
        return {"lines": self._lines}

    def read(self, columns: list[str] | None = None) -> pd.DataFrame:
        if self._lines == 0:
            return pd.DataFrame(columns=columns)
        return pd.read_csv(self._path or io.BytesIO(self._memory.getvalue()), usecols=columns)


@contextmanager
def _writing(path: Path, mode: str) -> Iterator[IO[bytes]]:
    """Opens a file so that an error, such as a full disk's, names it."""
    try:
        with path.open(mode) as file:
            yield file
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def _holds_results(path: Path, patterns: list[str]) -> bool:
    """Returns whether a folder has a save, or anything in the files that the patterns name."""
    saves = (x for name in ("save-*", "index-*") for x in (path / CHECKPOINT).glob(name))
    files = (x for x in path.iterdir() if any(fnmatch(x.name.lower(), p) for p in patterns))
    return any(saves) or any(x.stat().st_size for x in files)


def _check_free(path: Path, patterns: list[str], resumable: bool) -> None:
    for name in sorted(os.listdir(path), key=lambda name: name != "config.json"):
        if any(fnmatch(name.lower(), pattern) for pattern in patterns):
            advice = ""
            if resumable and name == "config.json":
                advice = ", or add --resume to go on with that run"
            raise InputError(f"--out {path} already holds {name}; choose another folder{advice}")


_MODULES = {"playground": "mujoco_playground", "mujoco-mjx": "mujoco.mjx"}  # by package


def _platform() -> records.Record:
    packages: tuple[str, ...] = ("jaxrl", "jax", "jaxlib", "flax", "optax", "gymnax", "gymnasium")
    extras = (re.split(r"[^\w-]", x)[0] for x in metadata.requires("jaxrl") or () if "extra" in x)
    modules = {name: _MODULES.get(name, name.replace("-", "_")) for name in extras}
    used = (name for name, module in modules.items() if module in sys.modules)
    packages += tuple(name for name in used if any(metadata.distributions(name=name)))
    return {
        "versions": {name: metadata.version(name) for name in packages},
        "devices": [f"{device.device_kind} {device.id}" for device in jax.devices()],
        "deterministic": "nondeterministic_ops=true" in os.getenv("XLA_FLAGS", ""),
    }


def _is_object(value: object) -> bool:
    return not isinstance(value, str | None)


def _plain(value: object) -> object:
    """Returns what JSON can hold of a NumPy value or a path."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, range) else str(value)


def _strict(value: object) -> object:
    """Returns `value` with null for NaN and infinities, which JSON lacks."""
    if isinstance(value, Mapping):
        return {key: _strict(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: float) -> str:
    return str(value) if isinstance(value, int) else "" if math.isnan(value) else _DIGITS % value


def _csv(table: pd.DataFrame, header: bool) -> bytes:
    # A spreadsheet would run text that begins like a formula. An apostrophe keeps it text.
    table = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    return table.to_csv(index=False, header=header, float_format=_DIGITS).encode()
