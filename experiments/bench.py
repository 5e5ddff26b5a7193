"""`jaxrl bench`: speeds, with compilation apart. Contenders take turns, to share the noise."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import envs, make_agent
from jaxrl.envs.bloch import magnetization
from jaxrl.envs.series import HOURS
from jaxrl.errors import InputError
from jaxrl.experiments import configs
from jaxrl.experiments.runs import Folder, Result

__all__ = ["bloch", "microgrid", "sweep", "train"]

WORKLOAD = {"num_envs": 2048, "num_steps": 32, "epochs": 4, "minibatches": 8}

SMALL = {"num_envs": 8, "num_steps": 32, "minibatches": 4, "network.encoder.hidden": (32, 32)}
SMALL_STEPS = 25_600

_SMALL = f"""
import sys, jax, jaxrl
agent = jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1")).set({SMALL})
"""
_ONE = _SMALL + f"agent.fit(jax.random.fold_in(jax.random.key(0), int(sys.argv[1])), {SMALL_STEPS})"
_ALL = _SMALL + f"agent.sweep(jax.random.key(0), {SMALL_STEPS}, int(sys.argv[1]))"

# rejax needs an older gymnax, so it runs under another Python: one training for each line read.
_REJAX = """
import sys, jax, rejax
steps = int(sys.argv[1])
ppo = rejax.PPO.create(
    env="CartPole-v1", num_envs={num_envs}, num_steps={num_steps}, num_epochs={epochs},
    num_minibatches={minibatches}, learning_rate=1e-3, max_grad_norm=0.5,
    agent_kwargs=dict(activation="tanh"), total_timesteps=steps, eval_freq=steps,
    skip_initial_evaluation=True,
)
train = jax.jit(ppo.replace(eval_callback=lambda *_: ()).train)
for line in sys.stdin:
    jax.block_until_ready(train(jax.random.PRNGKey(int(line))))
    print("trained", flush=True)
""".format(**WORKLOAD)


def train(config: configs.BenchTrain) -> Result:
    """Returns the steps a second of PPO on CartPole-v1, ours and rejax's."""
    agent = make_agent(*envs.make("CartPole-v1")).set(WORKLOAD)
    steps = config.updates * agent.num_envs * agent.num_steps
    runs: dict[str, Callable[[], Any]] = {
        "jaxrl": lambda: agent.fit(jax.random.key(config.seed), steps)
    }
    with ExitStack() as exits:
        if config.peer_python is not None:
            runs["rejax"] = _peer(exits, config.peer_python, steps, config.seed)
        folder = Folder(config, ["rounds.csv"])
        rounds = _time(runs, config.rounds)
    speeds = steps / rounds.pivot(index="round", columns="contender", values="seconds")
    summary = {f"{name}_steps_per_second": _spread(speeds[name]) for name in runs}
    if "rejax" in runs:
        summary["ratio"] = _spread(speeds["jaxrl"] / speeds["rejax"])
    folder.write_table("rounds.csv", rounds)
    return folder.finish(Result(summary, {"rounds": rounds}))


def sweep(config: configs.BenchSweep) -> Result:
    """Returns how many times faster a sweep is than its runs in turn, which share a program."""
    agent, key = make_agent(*envs.make("CartPole-v1")).set(SMALL), jax.random.key(config.seed)
    folder = Folder(config, ["rounds.csv"])
    updates = agent.updates_for(SMALL_STEPS)

    def in_turn() -> list[Any]:
        """Each run is one call, with no look from the host: the baseline at its fastest."""
        keys = [jax.random.fold_in(key, seed) for seed in range(config.seeds)]
        return [agent.train(agent.init(key, SMALL_STEPS), updates) for key in keys]

    runs = {"sweep": lambda: agent.sweep(key, SMALL_STEPS, config.seeds), "in_turn": in_turn}
    rounds = _time(runs, config.rounds)
    seconds = rounds.pivot(index="round", columns="contender", values="seconds")
    summary = {f"{name}_seconds": _spread(seconds[name]) for name in runs}
    summary["ratio"] = _spread(seconds["in_turn"] / seconds["sweep"])
    if config.processes:
        one, many = _from_cold(_ALL, [config.seeds]), _from_cold(_ONE, range(config.seeds))
        summary["from_cold"] = {
            "sweep_seconds": one,
            "processes_seconds": many,
            "ratio": many / one,
        }
    folder.write_table("rounds.csv", rounds)
    return folder.finish(Result(summary, {"rounds": rounds}))


def bloch(config: configs.BenchBloch) -> Result:
    """Returns how many times faster for each pulse the fast path is than the best plain scan."""
    folder = Folder(config, ["rounds.csv"])
    generator, offsets = np.random.default_rng(config.seed), np.linspace(-32_000, 32_000, 4000)
    pulses = jnp.asarray(5 * generator.normal(size=(max(config.pulses, 8), 256, 2)) @ [1, 1j])
    weights = generator.normal(size=(len(offsets), 3))

    def functions(offsets: Any) -> dict[str, Callable[[Array], Array]]:
        value = partial(magnetization, duration_s=2.56e-3, offsets_hz=offsets)
        gradient = jax.value_and_grad(lambda b1_uT: (value(b1_uT) * weights).sum())
        return {"value": jax.jit(value), "gradient": jax.jit(gradient)}

    fast, plain = functions(offsets), functions(jnp.asarray(offsets))
    # Each contender's batch, and its calls in one timing: one of the fast path is too short.
    work = {"plain_8": (8, 1), "plain_4": (4, 1), "plain_1": (1, 2), "fast": (config.pulses, 10)}

    def repeat(function: Callable[[Array], Array], size: int, calls: int) -> None:
        for _ in range(calls):
            jax.block_until_ready(function(pulses[:size]))

    runs = {
        f"{what} {name}": partial(repeat, (fast if name == "fast" else plain)[what], *amount)
        for what in fast
        for name, amount in work.items()
    }
    rounds = _time(runs, config.rounds)
    seconds = rounds.pivot(index="round", columns="contender", values="seconds")
    summary: dict[str, Any] = {}
    for what in fast:
        ms = pd.DataFrame({n: 1e3 * seconds[f"{what} {n}"] / np.prod(x) for n, x in work.items()})
        ours, best = ms["fast"], ms[ms.drop(columns="fast").median().idxmin()]
        summary |= {f"{what}_fast_ms": _spread(ours), f"{what}_plain_ms": _spread(best)}
        summary[f"{what}_ratio"] = _spread(best / ours)
    found = np.asarray(fast["value"](pulses[: config.pulses]))
    with jax.enable_x64(True):
        exact = magnetization(pulses[: config.pulses].astype(complex), 2.56e-3, offsets)
        summary["error"] = float(np.abs(found - np.asarray(exact)).max())
    folder.write_table("rounds.csv", rounds)
    return folder.finish(Result(summary, {"rounds": rounds}))


def microgrid(config: configs.BenchMicrogrid) -> Result:
    """Returns the microgrid's steps a second and a CPU-second, resets and observations included."""
    env, params = envs.make("Microgrid")
    size, hours = config.num_envs, 10 * HOURS
    folder = Folder(config, ["rounds.csv"])

    @jax.jit
    def play(key: Array, params: Any) -> Any:
        def hour(loop: Any, keys: Array) -> tuple[Any, Array]:
            actions = jax.random.randint(keys[0], (size,), 0, env.num_actions)
            step = jax.vmap(env.step, (0, 0, 0, None))
            obs, state, reward, *_ = step(jax.random.split(keys[1], size), loop[1], actions, params)
            return (loop[0] + obs, state), reward  # the sum keeps every observation in use

        reset_key, key = jax.random.split(key)
        start = jax.vmap(env.reset, (0, None))(jax.random.split(reset_key, size), params)
        return jax.lax.scan(hour, start, jax.random.split(key, (hours, 2)))

    rounds = _time({"jaxrl": lambda: play(jax.random.key(config.seed), params)}, config.rounds)
    summary = {
        "steps_per_second": _spread(size * hours / rounds["seconds"]),
        "steps_per_cpu_second": _spread(size * hours / rounds["cpu_seconds"]),
    }
    folder.write_table("rounds.csv", rounds)
    return folder.finish(Result(summary, {"rounds": rounds}))


def _time(runs: Mapping[str, Callable[[], Any]], rounds: int) -> pd.DataFrame:
    """Returns each contender's times in each round. The CPU's is this process's alone."""
    rows = []
    for number in range(rounds + 1):
        for name, run in runs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            jax.block_until_ready(run())
            rows.append((number, name, time.perf_counter() - wall, time.process_time() - cpu))
    table = pd.DataFrame(rows, columns=["round", "contender", "seconds", "cpu_seconds"])
    return table[table["round"] > 0]  # round 0 compiles


def _from_cold(script: str, arguments: Iterable[int]) -> float:
    """Returns the seconds that a Python for each argument takes, start-up and all."""
    start = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(
            pool.map(
                subprocess.check_call, ([sys.executable, "-c", script, str(x)] for x in arguments)
            )
        )
    return time.perf_counter() - start


def _spread(values: pd.Series) -> dict[str, float]:
    return {name: float(values.agg(name)) for name in ("median", "min", "max")}


def _peer(exits: ExitStack, python: Path, steps: int, seed: int) -> Callable[[], None]:
    """Returns a function that has rejax train once."""
    try:
        tried = subprocess.run([python, "-c", "import rejax"], capture_output=True, text=True)
    except OSError as error:
        raise InputError(f"--peer-python {python}: {error.strerror}") from error
    if tried.returncode:
        cause = tried.stderr.strip().rpartition("\n")[2]
        raise InputError(f"--peer-python {python} cannot import rejax: {cause}")
    command, pipe = [str(python), "-c", _REJAX, str(steps)], subprocess.PIPE
    peer = exits.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def run() -> None:
        assert peer.stdin and peer.stdout
        print(seed, file=peer.stdin, flush=True)
        if "trained\n" not in peer.stdout:
            raise InputError(f"rejax failed under {python}; it needs rejax 0.1.3 and gymnax 0.0.9")

    return run
