"""`jaxrl rf generate`, `refine` and `design`."""

import dataclasses
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrl.envs import bloch
from jaxrl.envs.pulse import Problem, load_problem
from jaxrl.errors import InputError
from jaxrl.experiments.rf import ascent, constrained, figures, files, generation, slices
from jaxrl.experiments.rf.config import Refining, RfDesign, RfGenerate, RfRefine, Solving
from jaxrl.experiments.rf.verdict import Verdict, as_given, judge
from jaxrl.experiments.rf.waveform import Waveform
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress

_REFINED = (files.PULSE, "refinement.csv", "pulse.png", "profile.png")
_AIMS = {"energy": "energy", "peak": "peak_uT", "duration": "duration_ms"}
_NOTHING = "no run finished an iteration, as the loss was not finite; try a lower --lr"


@dataclasses.dataclass(frozen=True)
class Job:
    """A command's input, once it is all read and its folder is claimed."""

    problem: Problem
    reference: Verdict | None
    starts: list[Waveform]
    device: jax.Device | None
    folder: Folder


def generate(config: RfGenerate) -> Result:
    """Returns the runs' `metrics`, and as the result's `state` the arrays of `candidates.npz`."""
    with _begin(config, generation.FILES) as job, job.folder.locked():
        return job.folder.finish(_generate(job, config))


def refine(config: RfRefine) -> Result:
    """Returns the best `pulse` that the given ones lead to, and the rounds of its `refinement`."""
    with _begin(config, _REFINED) as job:
        return job.folder.finish(_refine(job, config, job.starts))


def design(config: RfDesign) -> Result:
    """Returns what `refine` does, and if a policy made the starts, what `generate` does too."""
    with _begin(config, (*generation.FILES, *_REFINED)) as job, job.folder.locked():
        if config.start == "random":
            starts = random_starts(job.problem, config.starts or 16, config.seed)
            return job.folder.finish(_refine(job, config, _plain(job.problem, starts)))
        made = _generate(job, config)
        if made.failure:
            return job.folder.finish(made)
        result = _refine(job, config, _plain(job.problem, made.state["b1_uT"][: config.starts]))
        summary, tables = result.summary | made.summary, result.tables | made.tables
        return job.folder.finish(Result(summary, tables, None, made.state, result.failure))


def random_starts(problem: Problem, count: int, seed: int) -> np.ndarray:
    """Returns smooth noise, mirrored as the policy's pulses are, that turns spins by 1 to 8 rad."""
    generator, shape = np.random.default_rng(seed), (count, problem.samples)
    cycles = np.fft.fftfreq(problem.samples, 1 / problem.samples)
    spectrum = np.exp(-0.5 * (cycles / generator.uniform(1, 6, (count, 1))) ** 2)
    noise = np.fft.ifft(
        spectrum * (generator.normal(size=shape) + 1j * generator.normal(size=shape))
    )
    noise += noise[:, ::-1]
    size = np.linalg.norm(noise, axis=1, keepdims=True) / math.sqrt(problem.samples)
    return noise / size * generator.uniform(1, 8, (count, 1)) / (bloch.GAMMA * problem.duration_s)


def _plain(problem: Problem, pulses: np.ndarray) -> list[Waveform]:
    return [Waveform(b1_uT, problem.duration_s) for b1_uT in pulses]


@contextmanager
def _begin(config: Solving, written: tuple[str, ...]) -> Iterator[Job]:
    """Yields the job. Within it, any --gpu is the device on which arrays are made."""
    problem = load_problem(config.problem, config.du, config.sampling_rate)
    if getattr(config, "method", None) == "adam" and problem.minimize == "duration":
        raise InputError('--method adam keeps the duration, so it cannot minimize = "duration"')
    if getattr(config, "method", None) == "adam" and problem.gradient:
        raise InputError("--method adam keeps the gradient constant, so it takes no [gradient]")
    reference, starts = None, []
    if config.reference is not None:
        reference = files.read_pulse(config.reference, config, usual_s=problem.duration_s)
        reference = reference.meant_for(problem.gradient)
    if isinstance(config, RfRefine):
        given = files.read_starts(config.start, config, problem.duration_s)[: config.starts]
        sizes = problem.samples, problem.duration_s
        starts = [x.meant_for(problem.gradient).resampled(*sizes) for x in given]
    gpus = [device for device in jax.devices() if device.platform == "gpu"]
    if config.gpu is not None and config.gpu >= len(gpus):
        raise InputError(f"--gpu {config.gpu}: JAX sees {len(gpus)} GPUs; leave the flag out")
    record: dict[str, Any] = {"definition": _definition(problem)}
    if isinstance(config, RfGenerate):
        record |= config.chosen() | {"steps": None}  # `max` says the same
    folder = Folder(config, written, record)
    folder.begin()
    device = None if config.gpu is None else gpus[config.gpu]
    with nullcontext() if device is None else jax.default_device(device):
        beside = None if reference is None else as_given(problem, reference)
        yield Job(problem, beside, starts, device, folder)


def _definition(problem: Problem) -> dict[str, Any]:
    """Returns the problem less its fields at their defaults, so a new field changes no record."""

    def stated(x: Any) -> dict[str, Any]:
        return {f.name: v for f in dataclasses.fields(x) if (v := getattr(x, f.name)) != f.default}

    gradient = {"gradient": stated(problem.gradient)} if problem.gradient else {}
    return stated(problem) | gradient | {"limits": [stated(limit) for limit in problem.limits]}


def _generate(job: Job, config: RfGenerate) -> Result:
    start = time.perf_counter()
    found, metrics = generation.generate(job.problem, config, job.reference, job.folder, job.device)
    if not len(metrics):
        return Result({"candidates": 0}, failure=_NOTHING)
    summary = {
        "candidates": len(found["reward"]),
        "best_reward": float(found["reward"][0]),
        "mean_reward": float(metrics.groupby("run")["mean_reward"].last().mean()),
        "generate_seconds": time.perf_counter() - start,
    }
    return Result(summary, {"metrics": metrics}, state=found)


def _refine(job: Job, config: Refining, starts: list[Waveform]) -> Result:
    problem, device, start = job.problem, job.device or jax.devices()[0], time.perf_counter()
    if config.method == "adam":
        rounds = ascent.refine(problem, starts, config.adam_steps, device)
    else:
        rounds = constrained.refine(problem, starts, config.seed, device)
    rows: list[dict[str, Any]] = []
    with progress(config.quiet, 1) as advance:
        before = 0.0
        for pulse, share in rounds:
            b1_uT, duration_s = pulse.b1_uT, pulse.duration_s
            energy, seconds = bloch.energy(b1_uT, duration_s), time.perf_counter() - start
            rows.append({"round": len(rows) + 1, "energy": energy, "seconds": seconds})
            rows[-1] |= {"peak_uT": np.abs(b1_uT).max(), "duration_ms": 1000 * duration_s}
            advance(
                share - before, f"refining: {(aim := _AIMS[problem.minimize])} {rows[-1][aim]:.4f}"
            )
            before = share
    # The first start is a contender too, so refining a good pulse never loses it.
    best = min(judge(problem, starts[0]), judge(problem, pulse), key=Verdict.rank)
    if stray := slices.sideband(best.pulse, problem):
        warnings.warn(
            f"the pulse has a sideband of {stray[1]:.3g}° at {stray[0]:,.0f} Hz, outside the "
            "stated bands; if spins lie there, add a limit",
            stacklevel=1,
        )
    summary = best.summary() | {"starts": len(starts)}
    summary["refine_seconds"] = time.perf_counter() - start
    if job.reference is not None:
        summary |= {f"reference_{name}": x for name, x in job.reference.summary().items()}

    tables = {"pulse": files.table(best.b1_uT, best.gradient), "refinement": pd.DataFrame(rows)}
    for name, table in tables.items():
        job.folder.write_table(f"{name}.csv", table)
    if job.folder.writable:
        title = f"energy {best.energy:.3f} G²·µs; {'all' if best.holds else 'not all'} limits hold"
        job.folder.write_figure("pulse.png", figures.design(best, job.reference, title))
        job.folder.write_figure("profile.png", figures.limits(best, job.reference))
    return Result(summary, tables, failure=best.failure())
