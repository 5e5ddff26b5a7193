"""Several CPU devices, and several real processes on the loopback interface."""

import socket
from pathlib import Path

import pandas as pd
import pytest

from folders import SWEEP, TRAIN, read, untimed, wait_for_rows
from jaxrl.experiments import saved
from jaxrl.experiments.cli import main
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
    cluster = f"--coordinator 127.0.0.1:{port} --num-processes {processes} --process-id"
    return [
        python(
            "-m",
            "jaxrl",
            *f"{command} {f'{cluster} {i}' * (processes > 1)}".split(),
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


@pytest.mark.parametrize(("processes", "devices"), [(1, 2), (1, 4), (2, 1)])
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


def test_when_a_process_dies_the_other_says_so_and_one_can_resume(cli):
    command = f"{TRAIN} --steps 12800 --out run --resume"
    first, second = launch(f"{command} --checkpoint-seconds 0", processes=2)
    try:
        wait_for_rows(first, "run", 3)
    finally:
        second.kill()
    errors = first.communicate(timeout=120)[1]
    assert first.returncode != 0
    assert "another process" in errors or "another task died" in errors
    assert saved.load("run")[1].updates >= 4

    cli(command)
    assert untimed("run")["update"].tolist() == list(range(2, 201, 2))
    second.communicate()
