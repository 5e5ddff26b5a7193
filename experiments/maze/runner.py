"""Takes trials through a sweep's slots, and gives the results of those that finish."""

import time
from collections.abc import Callable

import jax

from jaxrl.experiments.maze import trial
from jaxrl.runtime import parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots, teams_for

CHUNK = 4  # updates between two looks from the host: a finished trial idles for 1.5 on average
ACCELERATOR_SLOTS = 256


class Trials(Plan):
    """A plan in which no two runs share a key: each has that of its own index."""

    def seed(self, run: int) -> int:
        return run


def run(
    plan: Trials,
    todo: list[int],
    as_published: bool,
    width: int | None,
    report: Callable[[dict[int, dict]], None],
) -> dict[str, float]:
    """Gives `report` the trials' results as they finish. Returns the times, and the rollouts made.

    One trial's weights fill a CPU's cache, so there each core has one slot.
    """
    mesh, on_cpu = parallel.mesh(), jax.default_backend() == "cpu"
    width = width or mesh.size * (1 if on_cpu else min(1 + len(todo) // 30, ACCELERATOR_SLOTS))
    result = jax.tree_util.Partial(trial.result, as_published)
    start, rollouts = time.perf_counter(), 0
    chunks = Slots(plan, todo, width * teams_for(mesh), mesh, CHUNK).train(1e9, 0)
    next(chunks)
    compiled, cpu = time.perf_counter(), time.process_time()
    for slots, _ in chunks:
        rollouts += slots.width * CHUNK * plan.agents[0].num_envs
        if slots.finished:
            found = slots.take(slots.finished, result).items()
            places = enumerate(slots.finished)
            report({run: {name: x[i].tolist() for name, x in found} for i, run in places})
    return {
        "compile_seconds": compiled - start,
        "run_seconds": time.perf_counter() - compiled,
        "cpu_seconds": time.process_time() - cpu,
        "rollouts": rollouts,
    }
