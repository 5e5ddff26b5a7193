"""Runs that are stopped, killed, starved of disk or harmed, and then go on."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folders import SWEEP, TRAIN, contents, read, untimed, wait_for_rows
from jaxrl.experiments import saved
from jaxrl.experiments.cli import main
from toys import assert_trees_close, finish, python

KILLS = int(os.environ.get("JAXRL_TEST_KILLS", "1"))
LONG = f"{TRAIN} --steps 64000"


def start(command, out, *flags, **options):
    return python("-m", "jaxrl", *command.split(), "--out", out, "--resume", *flags, **options)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    out = tmp_path_factory.mktemp("short")
    assert main([*TRAIN.split(), "--steps", "256", "--out", str(out), "--resume"]) == 0
    return out


@pytest.mark.slow
def test_more_steps_extend_a_run_at_the_rates_floor(short, cli):
    shutil.copytree(short, "run")
    with open("run/metrics.csv", "a") as file:
        file.write("5,320,a row that no checkpoint cov")
    cli(TRAIN, "--steps 384 --out run --resume")
    metrics = untimed("run")
    assert metrics[:4].equals(untimed(short))
    assert metrics["learning_rate"][4:].tolist() == pytest.approx([5e-5] * 2)
    assert read("run/summary.json")["env_steps"] == read("run/config.json")["steps"] == 384
    agent, state = saved.load(short)
    assert_trees_close(saved.load("run")[1], agent.fit(state, 384))


@pytest.mark.slow
def test_resuming_a_finished_run_changes_no_result(short, cli):
    shutil.copytree(short, "run")
    cli(TRAIN, "--steps 256 --out run --resume")
    for name in ("summary.json", "metrics.csv"):
        assert Path("run", name).read_text() == (short / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set gamma=0.5", "gamma was 0.99"),
        ("--set env.gravity=1", "env.gravity was 9.8"),
        ("--seed 1", "seed was 0"),
        ("--curiosity", "curiosity was False"),
        ("--steps 128", "--steps was 256"),
    ],
)
def test_any_other_change_is_refused_by_name(short, cli, flags, message):
    before = contents(short)
    assert message in cli(TRAIN, "--steps 512 --resume --out", short, flags, code=2).err
    assert contents(short) == before


@pytest.mark.slow
def test_an_extension_can_be_cut_short_and_a_lost_checkpoint_wipes_nothing(short, cli):
    shutil.copytree(short, "run")
    config = Path("run/config.json")
    config.write_text(config.read_text().replace('"steps": 256.0', '"steps": 1e9'))
    assert "--steps was 1,000,000,000" in cli(TRAIN, "--steps 200 --out run --resume", code=2).err
    cli(TRAIN, "--steps 320 --out run --resume")
    shutil.rmtree("run/checkpoint")
    assert "no checkpoint" in cli(TRAIN, "--steps 384 --out run --resume", code=2).err
    assert len(untimed("run")) == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's own tasks
def test_a_checkpoint_cut_short_is_named_and_the_one_before_opens(short, cli):
    shutil.copytree(short, "run")
    cli(TRAIN, "--steps 384 --out run --resume")
    whole = saved.load("run")[1]
    for path in Path("run/checkpoint/save-1").glob("*/d/*"):
        path.write_bytes(path.read_bytes()[:100])
    before = contents("run")
    error = cli(TRAIN, "--steps 512 --out run --resume", code=2).err
    assert "run/checkpoint/save-1 is damaged" in error
    assert "delete it to go back" in error
    assert contents("run") == before

    shutil.rmtree("run/checkpoint/save-1")
    cli(TRAIN, "--steps 384 --out run --resume")
    assert_trees_close(saved.load("run")[1], whole)


@pytest.mark.slow
def test_a_full_disk_is_reported_and_the_last_checkpoint_opens(short, tmp_path):
    shutil.copytree(short, out := tmp_path / "run")
    script = "import resource, jax; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); "
    script += "jax.config.update('jax_persistent_cache_min_compile_time_secs', 999); "
    script += "from jaxrl.__main__ import main; raise SystemExit(main())"
    flags = [*TRAIN.split(), "--steps", "384", "--out", out, "--resume"]
    _, errors = finish(python("-c", script, *flags), code=1)
    assert "cannot save to" in errors
    assert "Traceback" not in errors
    assert_trees_close(saved.load(out)[1], saved.load(short)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "runs"),
    [(LONG, [None]), (f"{SWEEP} --steps 3200 --slots 2", range(6))],
    ids=["train", "sweep"],
)
def test_signals_and_kills_change_nothing(command, runs, cli):
    cli(command, "--out straight")
    rng, rows = np.random.default_rng(0), 0

    for number in (signal.SIGTERM, *[signal.SIGKILL] * KILLS):
        # With a checkpoint after every chunk, most moments are during a save.
        process = start(command, "broken", "--checkpoint-seconds", "0")
        wait_for_rows(process, "broken", rows + 2)
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(number)
        finish(process, 128 + number if number == signal.SIGTERM else -number)
        rows = len(Path("broken/metrics.csv").read_text().splitlines())

    cli(command, "--out broken --resume")
    pd.testing.assert_frame_equal(untimed("broken"), untimed("straight"), check_exact=True)
    for run in runs:
        assert_trees_close(saved.load("broken", run)[1], saved.load("straight", run)[1])


@pytest.mark.slow
def test_ctrl_c_saves_and_a_run_under_way_is_not_resumed_twice(cli):
    endless = f"{TRAIN} --steps 1e9"
    process = start(endless, out := Path("Drive [work]/run[1]"))
    try:
        wait_for_rows(process, out, 2)
        assert "in use" in cli(endless, "--resume --out", out, code=2).err
    finally:
        process.send_signal(signal.SIGINT)
    assert "--resume --out 'Drive [work]/run[1]'" in finish(process, 130)[1]
    assert saved.load(out)[1].updates == untimed(out)["update"].max()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["maze study", "rf design inversion"])
def test_sigterm_tells_a_study_how_to_go_on(command, cli):
    process = start(command, "run")
    while process.poll() is None and not Path("run/config.json").exists():
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert "repeat the command with --resume --out run" in finish(process, 143)[1]


@pytest.mark.slow
def test_a_run_from_before_a_setting_or_a_flag_resumes_at_its_default_alone(short, cli):
    shutil.copytree(short, "run")
    record = read("run/config.json")
    del record["recurrent"], record["settings"]["lam"], record["settings"]["network.dtype"]
    Path("run/config.json").write_text(json.dumps(record))
    resume = f"{TRAIN} --steps 320 --out run --resume"
    for flags in ("--recurrent", "--set lam=0.5", "--set network.dtype=bfloat16"):
        assert "was not set" in cli(resume, flags, code=2).err
    cli(resume, "--set network.dtype=float32")
    assert read("run/config.json") == read(short / "config.json") | {"steps": 320}
