"""Several CPU devices, and several real processes on the loopback interface."""

import os
import re
import socket
from pathlib import Path

import jax
import pandas as pd
import pytest
from jax._src.clusters import SlurmCluster

from folders import SWEEP, TRAIN, read, untimed, wait_for_rows
from jaxrl.experiments import configs, saved
from jaxrl.experiments.bench import kernels
from jaxrl.experiments.cli import main
from jaxrl.experiments.runs import cluster
from toys import assert_trees_close, finish, python

pytestmark = pytest.mark.slow

COMMANDS = {
    "train": (f"{TRAIN} --steps 256", [None]),
    "sweep": (f"{SWEEP} --steps 256 --slots 3", range(6)),
}


def launch(command, processes=1, devices=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    joined = f"--coordinator 127.0.0.1:{port} --num-processes {processes} --process-id"
    return [
        python(
            "-m",
            "jaxrl",
            *f"{command} {f'{joined} {i}' * (processes > 1)}".split(),
            devices=devices,
        )
        for i in range(processes)
    ]


@pytest.fixture(scope="module", params=COMMANDS)
def alone(request, tmp_path_factory):
    command, runs = COMMANDS[request.param]
    out = tmp_path_factory.mktemp("alone")
    assert main([*command.split(), "--out", str(out)]) == 0
    return command, runs, out


@pytest.mark.parametrize(("processes", "devices"), [(1, 4), (2, 1)])
def test_the_numbers_are_those_of_one_device(alone, processes, devices, cli):
    command, runs, expected = alone
    printed = [finish(process)[0] for process in launch(command, processes, devices)]
    (out,) = Path("runs").iterdir()
    assert [str(out) in text for text in printed] == [True, False][:processes]
    assert read(out / "summary.json")["devices"] == processes * devices

    found, wanted = (
        table.sort_values([name for name in ("run", "update") if name in table], ignore_index=True)
        for table in (untimed(out), untimed(expected))
    )
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-3, atol=1e-5)
    for run in runs:  # opened here, on one device
        assert_trees_close(saved.load(out, run)[1], saved.load(expected, run)[1], 1e-4)
    if processes > 1:
        assert "eval_return" in cli("evaluate", out, "" if run is None else f"--run {run}").out


def test_an_agent_takes_the_devices_that_divide_it_and_its_steps_stay_there():
    script = """
import jax, toys

def look(state, metrics):
    print(state.envs.obs.addressable_shards[0].data.shape)
    text = jax.jit(agent.step).lower(state).compile().as_text()
    print("all-reduce" in text, "all-gather" in text or "all-to-all" in text)
    raise SystemExit

agent = toys.tiny("CartPole-v1", "ppo", False, True, num_envs=8)
agent.fit(toys.KEY, 32, look)
"""
    out, errors = finish(python("-c", script, devices=3))
    assert out.split("\n")[:2] == ["(4, 4)", "True False"]
    assert "using 2 of 3 devices" in errors


def test_each_device_keeps_and_samples_its_own_part_of_a_buffer(tmp_path):
    script = """
import jax, toys
from jaxrl.runtime import fitting

agent = toys.tiny("Pendulum-v1", "sac", **{"buffer.size": 64, "buffer.warmup": 0, "n_step": 2})
state = agent.fit(toys.KEY, 96)
toys.assert_trees_close(state, agent.train(agent.init(toys.KEY, 96), 6)[0], 1e-4)
train, _, spread, _ = fitting.compile_chunk(agent, agent.init(toys.KEY, 96), 1, None)
print(spread.buffer["obs"].addressable_shards[0].data.shape)
print("all-gather" in train.as_text() or "all-to-all" in train.as_text())
open("text", "w").write(train.as_text())
"""
    out, _ = finish(python("-c", script, devices=2, cwd=tmp_path))
    assert not list(unordered((tmp_path / "text").read_text()))
    assert out.splitlines() == ["(2, 16, 3)", "False"]


def unordered(text):
    """Returns the pairs of exchanges between devices that no flow of data orders, where one is a
    loop or a branch: XLA's CPU runtime may then run them in either order."""
    bodies = kernels.computations(text)

    def exchanging(operation, rest):
        inner = kernels.called(operation, rest)
        if operation == "while":
            inner += re.findall(r"condition=%([\w.-]+)", rest)
        own = operation.startswith(("all-", "collective-", "reduce-scatter"))
        return own or any(exchanging(*x[1:]) for name in inner for x in bodies[name])

    for body in bodies.values():
        before, found = {}, []
        for name, operation, rest in body:
            operands = before.keys() & re.findall(r"%([\w.-]+)", rest)
            before[name] = operands.union(*(before[x] for x in operands))
            if exchanging(operation, rest):
                nested = bool(kernels.called(operation, rest))
                yield from (
                    (x, name) for x, own in found if (own or nested) and x not in before[name]
                )
                found.append((name, nested))


def test_no_order_of_exchanges_is_left_to_chance_and_they_are_few(tmp_path):
    script = """
import jax, jaxrl, toys
from jaxrl.core import loop
from jaxrl.runtime import fitting

def write(name, agent):
    train = fitting.compile_chunk(agent, agent.init(toys.KEY, 1), 1, None)[0]
    open(name, "w").write(train.as_text())

write("default", jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1")))
write("microgrid", toys.tiny("Microgrid", "ppo", True, minibatches=1, epochs=2))
loop.after = lambda earlier, tree: tree
write("unordered", toys.tiny(epochs=2))
"""
    finish(python("-c", script, devices=2, cwd=tmp_path))
    texts = {path.name: path.read_text() for path in tmp_path.iterdir()}
    found = {name: list(unordered(text)) for name, text in texts.items()}
    assert found.pop("unordered")
    assert found == {"default": [], "microgrid": []}
    assert 32 < kernels.count(texts["default"])["all_reduces"] <= 40


SLURM = {"SLURM_STEP_TASKS_PER_NODE": "1(x2),2", "SLURM_LOCALID": "0", "SLURM_NODEID": "1"}
SECOND = SLURM | {"SLURM_LOCALID": "1", "SLURM_NODEID": "2"}
LOOPBACK = {"coordinator": "127.0.0.1:7777", "num_processes": 2, "process_id": 1}


@pytest.mark.parametrize(
    ("flags", "variables", "gpus", "shared"),
    [
        ({"distributed": True}, SLURM, [0, 1, 2, 3], False),
        ({"distributed": True}, SECOND, [2, 3], False),
        ({"distributed": True}, SECOND | {"SLURM_GPUS_PER_TASK": "4"}, [0, 1, 2, 3], False),
        (LOOPBACK, {}, [2, 3], False),
        (LOOPBACK, {"CUDA_VISIBLE_DEVICES": "2,3"}, [0, 1], False),
        (LOOPBACK | {"num_processes": 5}, {}, [1], True),
        (LOOPBACK, {"JAX_LOCAL_DEVICE_IDS": "1"}, None, False),
        (LOOPBACK | {"coordinator": "head:7777"}, {}, None, True),
    ],
)
def test_processes_share_out_a_hosts_gpus(flags, variables, gpus, shared, monkeypatch):
    given = {}
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "0,1,2,3"} | variables)
    monkeypatch.setattr(cluster, "_gpus_present", lambda: 4)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: given.update(named))
    monkeypatch.setattr(cluster.ClusterEnv, "_cluster_types", [])
    cluster.join(configs.Train("CartPole-v1", **flags))
    assert given["local_device_ids"] == gpus
    assert given["coordinator_bind_address"] == flags.get("coordinator")
    assert ("XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ) == shared


def test_a_cluster_that_jax_finds_listens_on_its_own_address_alone(monkeypatch):
    given, job = {}, {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "0"}
    job |= {"SLURM_STEP_NODELIST": "127.0.0.1", "JAX_COORDINATOR_PORT": "7777"}
    monkeypatch.setattr(os, "environ", SLURM | job)
    monkeypatch.setattr(cluster.ClusterEnv, "_cluster_types", [SlurmCluster])
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: given.update(named))
    cluster.join(configs.Train("CartPole-v1", distributed=True))
    assert given["coordinator_bind_address"] == "127.0.0.1:7777"


def test_when_a_process_dies_the_other_says_so_and_one_can_resume(cli):
    command = f"{TRAIN} --steps 6400 --out run --resume"
    first, second = launch(f"{command} --checkpoint-seconds 0", processes=2)
    try:
        wait_for_rows(first, "run", 3)
    finally:
        second.kill()
    errors = first.communicate(timeout=120)[1]
    assert first.returncode != 0
    assert "another process" in errors or "another task died" in errors
    assert saved.load("run")[1].updates >= 2

    cli(command)
    assert untimed("run")["update"].tolist() == list(range(1, 101))
    second.communicate()
