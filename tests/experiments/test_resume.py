"""Runs that are stopped, killed, starved of disk or harmed, and then go on."""

import json
import os
import shutil
import signal
import time
from pathlib import Path
from unittest.mock import ANY

import jax
import numpy as np
import pandas as pd
import pytest

from folders import SWEEP, TRAIN, contents, read, untimed, wait_for_rows
from jaxrl import InputError
from jaxrl.experiments import saved
from jaxrl.experiments.cli import main
from jaxrl.experiments.runs import marks, upgrade
from jaxrl.runtime import fitting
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
    cli("--config run --out repeated")
    assert untimed("repeated").equals(metrics)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saved_as", "updates"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(), [1, 2, 3, 4, 5]),
        (lambda text: text[: text.rindex("\n", 0, -1) + 9], [1, 2, 3, 5]),
        (None, [5]),
    ],
    ids=["spreadsheet", "cut", "deleted"],
)
def test_no_state_of_the_log_blocks_a_sound_checkpoint(short, cli, saved_as, updates):
    shutil.copytree(short, "run", ignore=shutil.ignore_patterns("metrics.csv"))
    if saved_as:
        Path("run/metrics.csv").write_bytes(saved_as((short / "metrics.csv").read_text()).encode())
    cli(TRAIN, "--steps 320 --out run --resume")
    assert untimed("run")["update"].tolist() == updates
    assert ("warnings" in read("run/summary.json")) == (len(updates) < 5)


def test_an_older_checkpoint_finds_its_rows_whatever_their_endings(tmp_path):
    lines = [b"update,loss", b"1,0.5", b"2,0.25", b"3,0.125"]
    size = len(os.linesep.encode().join([*lines[:3], b""]))
    (path := tmp_path / "metrics.csv").write_bytes(b"\r\n".join(lines))
    assert upgrade.note({"log": size}, tmp_path)["logs"] == {"metrics": {"lines": 3}}
    assert marks.kept_lines(path, {"lines": 3}) == lines[:3]
    path.write_bytes(b"\r\n".join(lines[:2]))
    with pytest.warns(match="has lost rows"):
        marks.kept_lines(path, upgrade.note({"log": size}, tmp_path)["logs"]["metrics"])
    path.write_text("update;loss\n1;0,5")
    with pytest.raises(InputError, match="save it with commas"):
        marks.kept_lines(path, {"lines": 3})


@pytest.mark.slow
def test_a_try_that_made_nothing_leaves_its_folder_to_a_smaller_one(cli, monkeypatch):
    def exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    with monkeypatch.context() as small:
        small.setattr(fitting, "compile_chunk", exhausted)
        assert "out of memory" in cli(TRAIN, "--steps 1e6 --out run", code=1).err
    cli(TRAIN, "--steps 256 --out run")
    assert len(untimed("run")) == 4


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
    Path("run/summary.json").unlink()  # as if it had been interrupted
    assert "no checkpoint" in cli(TRAIN, "--steps 384 --out run --resume", code=2).err
    assert len(untimed("run")) == 5


@pytest.mark.slow
def test_a_checkpoint_cut_short_is_named_and_the_one_before_goes_on(short, cli):
    shutil.copytree(short, "run")
    cli(TRAIN, "--steps 384 --out run --resume")
    whole = saved.load("run")[1]
    for path in Path("run/checkpoint/save-1").glob("*/d/*"):
        path.write_bytes(path.read_bytes()[:100])
    error = cli(TRAIN, "--steps 384 --out run --resume").err
    assert "run/checkpoint/save-1 is damaged" in error
    assert len(untimed("run")) == 6
    assert_trees_close(saved.load("run")[1], whole)


@pytest.mark.slow
def test_a_full_disk_is_reported_and_the_last_checkpoint_opens(short, tmp_path):
    shutil.copytree(short, out := tmp_path / "run")
    script = "import resource, jax; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); "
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
def test_signals_and_kills_change_nothing(command, runs, cli, sigterm_at):
    cli(command, "--out straight")
    sigterm_at(3)
    cli(command, "--out broken --resume", code=128 + signal.SIGTERM)

    for delay in np.random.default_rng(0).uniform(0, 0.2, KILLS):
        rows = len(Path("broken/metrics.csv").read_text().splitlines())
        # With a checkpoint after every chunk, most moments are during a save.
        process = start(command, "broken", "--checkpoint-seconds", "0")
        wait_for_rows(process, "broken", rows + 2)
        time.sleep(delay)
        process.kill()
        finish(process, -signal.SIGKILL)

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
    record |= {"versions": {"jaxrl": "0.0"}, "devices": ["H100 0"]}
    Path("run/config.json").write_text(json.dumps(record))
    resume = f"{TRAIN} --steps 320 --out run --resume"
    for flags in ("--recurrent", "--set lam=0.5", "--set network.dtype=bfloat16"):
        assert "was not set" in cli(resume, flags, code=2).err
    cli(resume, "--set network.dtype=float32")
    first, how = read(short / "config.json"), ("inputs", "versions", "devices", "deterministic")
    assert read("run/config.json") == first | {name: record[name] for name in how} | {
        "steps": 320,
        "horizon_steps": 256,
        "resumed": [{"env_steps": 256, **{name: first[name] for name in how}, "versions": ANY}],
    }
