"""Separate environments that step together, on threads where that is quicker. No JAX runs here."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np

from jaxrl.envs.host.forms import stacked
from jaxrl.envs.host.player import Episode, Player
from jaxrl.errors import InputError
from jaxrl.types import Obs

TRIAL, BETWEEN_TRIALS = 6, 1000  # steps


class Fleet:
    """It counts its steps in `clock`. If it `waits`, an ended episode is left as it is."""

    def __init__(self, make: Callable[[], Player], threads: int, waits: bool = False):
        self.players: list[Player] = []
        self.clock = 0
        self._make, self._threads, self._waits = make, threads, waits
        self._pending: list[Episode] = []  # to be played again
        self._expected: Obs = None  # the observations that they led to before
        self._pool: ThreadPoolExecutor | None = None
        self._steps, self._seconds = 0, [np.inf, np.inf]  # the quickest without threads, and with

    @property
    def size(self) -> int:
        return len(self._pending or self.players)

    def reset(self, seeds: np.ndarray) -> Obs:
        """Returns the first observations."""
        self._pending = []
        self._resize(len(seeds))
        return stacked(self._each(lambda i: self.players[i].reset(int(seeds[i])), len(seeds)))

    def reset_some(self, seeds: np.ndarray, chosen: np.ndarray) -> Obs:
        """Returns the first observations of those that are `chosen`."""
        return stacked([self.players[i].reset(int(seeds[i])) for i in np.flatnonzero(chosen)])

    def step(self, seeds: np.ndarray, actions: np.ndarray) -> tuple:
        """Returns `obs, reward, terminated, truncated, final_obs, numbers`, each for all."""
        size = len(seeds)
        if episodes := self._pending:
            self._resize(size)
            self._each(lambda i: self.players[i].replay(episodes[i]), size)
            self._pending = []
            self._compare()
        nexts, given = [None] * size if self._waits else seeds.tolist(), list(actions)
        rows = self._each_timed(lambda i: self.players[i].step(given[i], nexts[i]), size)
        obs, reward, terminated, truncated, final, numbers = zip(*rows, strict=True)
        obs = stacked(obs)
        finals = stacked(final) if any(terminated) or any(truncated) else obs
        return obs, *map(np.array, (reward, terminated, truncated)), finals, np.array(numbers)

    def history(self) -> dict[str, Any]:
        episodes = self._pending or [player.episode for player in self.players]
        return {"clock": self.clock, "episodes": [[x.seed, x.actions[:]] for x in episodes]}

    def restore(self, history: dict[str, Any], observations: Obs) -> None:
        self.clock, self._pending = history["clock"], [Episode(*x) for x in history["episodes"]]
        self._expected = observations

    def close(self) -> None:
        """A later step makes new environments, and plays their episodes again."""
        if self.players and not (self._pending or self._waits):
            seen = [player.obs for player in self.players]
            self.restore(self.history(), None if any(x is None for x in seen) else stacked(seen))
        with ExitStack() as exits:
            while self.players:
                exits.callback(self.players.pop().env.close)
            if self._pool is not None:
                self._pool.shutdown()
                self._pool = None

    def _each_timed(self, work: Callable[[int], object], size: int) -> list:
        """Threads slow an environment that holds Python's lock, so both ways are timed at times."""
        phase, self._steps = self._steps % BETWEEN_TRIALS, self._steps + 1
        if phase >= TRIAL:
            return self._each(work, size, self._seconds[1] < self._seconds[0])
        if phase == 0:
            self._seconds = [np.inf, np.inf]
        start, threaded = time.perf_counter(), phase % 2
        found = self._each(work, size, bool(threaded))
        self._seconds[threaded] = min(self._seconds[threaded], time.perf_counter() - start)
        return found

    def _resize(self, size: int) -> None:
        while len(self.players) > size:
            self.players.pop().env.close()
        self._each(lambda _: self.players.append(self._make()), size - len(self.players))
        if len({id(player.env.unwrapped) for player in self.players}) < size:
            del self.players[1:]
            raise InputError("the factory must make a new environment each time that it is called")

    def _each(self, work: Callable[[int], object], size: int, threaded: bool = True) -> list:
        """Returns `work(i)` for each i, in order. A free thread takes the next."""
        results: list = [None] * size
        queue = iter(range(size))

        def drain() -> None:
            for i in queue:
                try:
                    results[i] = work(i)
                except BaseException as error:
                    list(queue)  # the other threads stop too
                    error.add_note(f"in host environment {i}")
                    raise

        if not threaded or min(self._threads, size) < 2:
            drain()
            return results
        self._pool = self._pool or ThreadPoolExecutor(self._threads, "jaxrl-host")
        helpers = [self._pool.submit(drain) for _ in range(min(self._threads, size) - 1)]
        try:
            drain()
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()
        return results

    def _compare(self) -> None:
        """Warns if playing the episodes again has led elsewhere."""
        if self._expected is None:
            return
        size, found = len(self.players), stacked([player.obs for player in self.players])
        parts = jax.tree.map(lambda a, b: np.abs(a - np.asarray(b, float)), found, self._expected)
        gaps = np.hstack([x.reshape(size, -1) for x in jax.tree.leaves(parts)]).max(1)
        if (gaps > 0).any():
            warnings.warn(
                f"the resume is not exact: played again from their seeds, {(gaps > 0).sum()} of "
                f"{len(gaps)} environments show other observations, by up to {gaps.max():.3g}. "
                "They keep something across resets, or have chance that the seed does not fix",
                stacklevel=1,
            )
