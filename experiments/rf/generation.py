"""Generation: many policies train as one sweep, and the host keeps their episodes."""

import math
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.io

from jaxrl import Agent
from jaxrl.envs import bloch
from jaxrl.envs.pulse import Problem, Pulse
from jaxrl.experiments.rf import figures, files, matlab, policy
from jaxrl.experiments.rf.config import RfGenerate
from jaxrl.experiments.rf.verdict import Verdict
from jaxrl.experiments.rf.waveform import Waveform
from jaxrl.experiments.runs import loggers, marks, training
from jaxrl.experiments.runs.archive import Archive, Entry
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.progress import progress
from jaxrl.types import Metrics

FILES = (files.CANDIDATES, "metrics.csv", "rewards.png", "best.png", "pulse*.mat", "run-*")
MEASURES = ("reward", "energy", "passband_ripple", "stopband_ripple")
PRINTED = 20  # the --log_level up to which rows are printed: INFO, in Python's logging
CPU_EPISODES = 128  # how many a CPU plays at a time; more would spill out of its cache


def generate(
    problem: Problem,
    config: RfGenerate,
    reference: Verdict | None,
    folder: Folder,
    device: jax.Device | None,
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Returns the candidates' `b1_uT`, `reward` and `run`, best first; and all runs' metrics."""
    agent, chosen = policy.make(problem, config), config.chosen()
    recorder = Recorder(agent, config, reference, folder)
    todo = [run for run in range(chosen["runs"]) if not recorder.reopen(run)]
    devices = jax.devices() if device is None else [device]
    slots = len(devices) * max(1, CPU_EPISODES // agent.num_envs)
    steps = chosen["max"] * agent.num_envs * agent.num_steps

    quiet = config.quiet or config.log_level <= PRINTED
    with (
        progress(quiet, len(todo) * chosen["max"]) as advance,
        loggers.publisher(config) as publish,
    ):
        recorder.publish = publish
        if todo:
            runs = agent.sweep(
                training.training_key(config.seed),
                steps,
                todo,
                slots=slots if devices[0].platform == "cpu" else None,
                keep=lambda agent, state: state.updates,
                callback=lambda index, metrics: recorder.add(todo[index], metrics, advance),
                devices=devices,
            )
            for run in np.array(todo)[runs.diverged]:
                warnings.warn(f"run {run} stopped early: its loss was not finite", stacklevel=1)
                recorder.close(run)

    candidates, metrics = recorder.candidates(), recorder.metrics()
    folder.write(files.CANDIDATES, files.as_npz(candidates))
    folder.write_table("metrics.csv", metrics)
    if len(metrics):
        folder.write_figure("rewards.png", figures.rewards(metrics))
    return candidates, metrics


class Recorder:
    """Writes each run's metrics, pictures and `.mat` files as it goes; keeps its best pulses."""

    def __init__(self, agent: Agent, config: RfGenerate, reference: Verdict | None, folder: Folder):
        self._agent, self._config, self._chosen = agent, config, config.chosen()
        self._env = cast(Pulse, agent.env)
        self._problem: Problem = self._env.problem
        self._reference, self._folder = reference, folder
        self._batches: dict[int, list[dict[str, np.ndarray]]] = {}  # of the runs under way
        self._logs: dict[int, Log] = {}
        self._best: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # points and rewards
        self._archive = Archive(folder.path)
        self._top, self._next_picture = -math.inf, 0.0
        self._start = time.monotonic()
        self.publish: Callable[[loggers.Row], Any] = lambda row: None
        self._beside = {}
        if reference is not None:
            reward = reference.problem.reward(
                *map(jnp.asarray, (reference.b1_uT, reference.figures))
            )
            values = self._measures(reference.b1_uT, reward, reference.figures)
            values["energy"] = reference.energy  # its duration may be another
            self._beside = {f"reference_{name}": float(x) for name, x in values.items()}

    def add(self, run: int, metrics: Metrics, advance: Callable[[float, str], None]) -> None:
        """Takes a run's next iterations."""
        if run not in self._logs:
            self._logs[run] = Log(self._folder, self._name(run, "metrics.csv"))
            self._batches[run] = []
        rewards, batches = np.asarray(metrics["episodes.reward"]), self._batches[run]
        points = self._env.points(metrics["episodes.actions"], self._agent.env_params)
        for batch in zip(np.asarray(points), rewards, metrics["episodes.figures"], strict=True):
            batches.append(dict(zip(("points", "reward", "figures"), batch, strict=True)))
            if len(batches) == self._chosen["max"]:
                self.close(run)
                break
            if len(batches) % self._config.log_step == 0:
                self._log(run, False)
            if len(batches) % self._config.save == 0:
                self._save(run)
        self._top = max(self._top, rewards.max())
        advance(len(rewards), f"generating: best reward {self._top:.4f}")

    def close(self, run: int) -> None:
        """Ends a run. Its episodes are in its last `.mat` file, which the archive then names."""
        if run in self._batches:
            made = len(self._batches[run])
            if made == self._chosen["max"] or made % self._config.log_step:  # not yet logged
                self._log(run, True)
            self._keep(run, *self._save(run))
            del self._batches[run]
            self._archive.entries[run] = Entry(result=made)
            self._archive.commit(self._folder, {})

    def reopen(self, run: int) -> bool:
        """Takes up a run from the folder, if its last `.mat` file is there."""
        made = self._archive.results().get(run, self._chosen["max"])  # fewer if it diverged
        log, last = (self._name(run, x) for x in ("metrics.csv", f"pulse{made}.mat"))
        path = self._folder.path
        if path is None or not ((path / last).is_file() and (path / log).is_file()):
            return False
        saved = scipy.io.loadmat(path / last, variable_names=["rf_list", "rew_list"])
        self._keep(run, saved["rf_list"], saved["rew_list"].ravel())
        self._logs[run] = Log(self._folder, log, {"lines": len(marks.read_lines(path / log))})
        return True

    def candidates(self) -> dict[str, np.ndarray]:
        best = sorted(self._best.items()) or [
            (0, (np.zeros((0, self._chosen["el"], 2)), np.zeros(0)))
        ]
        points, rewards = (np.concatenate([pair[i] for _, pair in best]) for i in (0, 1))
        runs = np.concatenate([np.full(len(pair[1]), run) for run, pair in best])
        order = np.argsort(-rewards, kind="stable")[: self._config.candidates]
        b1_uT = np.asarray(self._env.pulse(points[order]))
        return {"b1_uT": b1_uT, "reward": rewards[order], "run": runs[order]}

    def metrics(self) -> pd.DataFrame:
        tables = [log.read() for _, log in sorted(self._logs.items())]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def _name(self, run: int, file: str) -> str:
        return file if self._chosen["runs"] == 1 else f"run-{run}/{file}"

    def _measures(self, b1_uT: np.ndarray, reward: Any, found: np.ndarray) -> dict[str, Any]:
        ripples = np.moveaxis(self._problem.ripples(found), -1, 0)
        values = reward, bloch.energy(b1_uT, self._problem.duration_s), *ripples
        return dict(zip(MEASURES, values, strict=True))

    def _latest(self, run: int) -> tuple[np.ndarray, dict[str, Any]]:
        batch = self._batches[run][-1]
        b1_uT = np.asarray(self._env.pulse(batch["points"]))
        return b1_uT, self._measures(b1_uT, batch["reward"], batch["figures"])

    def _log(self, run: int, last: bool) -> None:
        b1_uT, measures = self._latest(run)
        iteration, best = len(self._batches[run]), np.argmax(measures["reward"])
        row = {
            "run": run,
            "iteration": iteration,
            "env_steps": iteration * self._agent.num_envs * self._agent.num_steps,
            **{f"mean_{name}": x.mean() for name, x in measures.items()},
            **{f"best_{name}": x[best] for name, x in measures.items()},
            "Time": time.monotonic() - self._start,
        }
        self._logs[run].add_numbers(row | self._beside)
        self.publish(row)
        if self._config.log_level <= PRINTED:
            print(*(f"{name} {x:.6g}" for name, x in row.items()), sep="  ", file=sys.stderr)
        if self._folder.writable and (last or time.monotonic() > self._next_picture):
            start = time.monotonic()
            title = f"run {run}, iteration {iteration}: reward {row['best_reward']:.4f}"
            pulse = Waveform(b1_uT[best], self._problem.duration_s)
            picture = figures.pulse(self._problem, pulse, self._reference, title)
            self._folder.write_figure(self._name(run, "best.png"), picture)
            self._next_picture = start + 20 * (time.monotonic() - start)  # 5% of the time at most

    def _save(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        """Writes DeepRF's arrays, and returns the points and the rewards of all episodes."""
        batches, (_, measures) = self._batches[run], self._latest(run)
        points, rewards = (np.concatenate([b[n] for b in batches]) for n in ("points", "reward"))
        if self._folder.writable:
            wave = self._env.waveform(batches[-1]["points"])
            arrays = dict(zip(("rew", "sar", "mz1", "mz2"), measures.values(), strict=True))
            arrays |= {"magnitude": wave[..., 0], "phase": wave[..., 1], **self._beside}
            arrays |= {"rf_list": points, "rew_list": rewards, "peak_uT": self._problem.peak_uT}
            self._folder.write(
                self._name(run, f"pulse{len(batches)}.mat"), matlab.of_arrays(arrays)
            )
        return points, rewards

    def _keep(self, run: int, points: np.ndarray, rewards: np.ndarray) -> None:
        order = np.argsort(-rewards, kind="stable")[: self._chosen["per_run"]]
        self._best[run] = points[order], rewards[order]
