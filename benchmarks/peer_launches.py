"""A script for rejax's Python, which prints the costs of one of its updates as JSON."""

import json
import runpy
import sys
import time
from pathlib import Path

import jax

CHECKOUT = Path(__file__).parents[1]


def count(seeds: int, **work: object) -> dict[str, float | str]:
    """Learning from a buffer is the more expensive side of a `cond`, so that side is counted."""
    from benchmarks.peer import make_agent

    # Importing it would import jaxrl, which needs a newer gymnax than rejax does.
    measure = runpy.run_path(str(CHECKOUT / "experiments/bench/kernels.py"))["measure"]
    agent = make_agent(2**20, with_replacement=True, **work)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    each = jax.vmap if seeds > 1 else lambda function: function
    state = jax.eval_shape(each(agent.init_state), keys if seeds > 1 else keys[0])
    start = time.perf_counter()
    costs = measure(each(agent.train_iteration), state, side=max)
    return costs | {"compile_seconds": time.perf_counter() - start}


if __name__ == "__main__":
    sys.path[0] = str(CHECKOUT)
    print(json.dumps(count(**json.loads(sys.argv[1]))))
