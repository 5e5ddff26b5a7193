"""`--eval-every`: scores along the way, and each run's best state."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import State
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.record import BEST, EVALUATIONS
from jaxrl.experiments.runs.upgrade import Note
from jaxrl.runtime import parallel

CHOOSING = 2  # the root of its keys, beside those of `training`


def key(seed: int | Array) -> Array:
    """Returns a key of its own, so that the best weights are not chosen on their final test."""
    return jax.random.fold_in(jax.random.key(CHOOSING), seed)


class Evaluations:
    """It goes on from a `note` that `save` gave. Best states wait in memory until the next save."""

    def __init__(self, folder: Folder, every: float, note: Note | None):
        self._folder, self._every = folder, every
        self.log = Log(folder, EVALUATIONS, note["size"] if note else None)
        self._last = {int(run): x for run, x in note["last"].items()} if note else {}  # steps
        self._archive = Archive(folder.path, BEST)
        self._scores = self._archive.results() if note else {}
        self._waiting: dict[int, State] = {}
        if parallel.agree(bool(self._last.keys() - self._scores.keys())) == [1]:
            self._scores = self._logged_best() | self._scores
            warnings.warn(
                f"{folder.path}: the weights in {BEST}/ are lost, and only better ones are kept",
                stacklevel=1,
            )

    def _logged_best(self) -> dict[int, float]:
        """Returns each run's highest score so far. Every process must find the same."""
        path = Path(self._folder.path or "", EVALUATIONS)
        if not path.stat().st_size:
            return {}
        logged = pd.DataFrame({"run": 0, **pd.read_csv(path)}).astype({"eval_return": "float32"})
        return logged.groupby("run")["eval_return"].max().fillna(-np.inf).to_dict()

    def is_due(self, run: int, steps: int, finished: bool) -> bool:
        """A run is scored at its start, at its end, and as it passes each multiple of the steps."""
        last = self._last.get(run, -1)
        return steps // self._every > last // self._every or (finished and steps != last)

    def add(
        self, runs: Sequence[int], rows: pd.DataFrame, states: Callable[[list[int]], State]
    ) -> None:
        """Takes a row for each run. `states` gives a stack for some of them, in NumPy."""
        self.log.add(rows)
        self._last |= dict(zip(runs, rows["env_steps"].tolist(), strict=True))
        scores = dict(zip(runs, rows["eval_return"].fillna(-np.inf).tolist(), strict=True))
        better = [run for run, x in scores.items() if x >= self._scores.get(run, -np.inf)]
        self._scores |= {run: scores[run] for run in better}
        if better and self._folder.path:
            stack = states(better)
            for place, run in enumerate(better):
                self._waiting[run] = jax.tree.map(lambda x, at=place: np.array(x[at]), stack)

    def store(self, runs: Iterable[int]) -> None:
        """Writes the best states of runs of one program, which frees their memory."""
        if runs := [run for run in runs if run in self._waiting]:
            stack = jax.tree.map(lambda *x: np.stack(x), *map(self._waiting.pop, runs))
            self._archive.add(runs, stack, np.array([self._scores[run] for run in runs]))

    def save(self) -> Note:
        """Returns the note for a checkpoint, once all that it counts on is on the disk."""
        self.store(list(self._waiting))
        self._archive.commit(self._folder, {})
        return {"size": self.log.sync(), "last": self._last}
