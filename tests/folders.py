"""Small commands, and readers for what they leave behind."""

import json
import time
from pathlib import Path

import pandas as pd
import pytest

from jaxrl.experiments.rf import files
from jaxrl.experiments.rf.config import Reading

SIZES = "--num-envs 8 --set num_steps=8 --set epochs=1 --set minibatches=2"
TINY = f"{SIZES} --set network.encoder.hidden=8"
TRAIN = f"train CartPole-v1 {TINY}"
SWEEP = f"sweep CartPole-v1 {TINY} --seeds 3 --grid learning_rate=0,1e-2"


def read(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def untimed(folder):
    table = pd.read_csv(Path(folder, "metrics.csv"))
    return table[[name for name in table if "second" not in name]]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def wait_for_rows(process, folder, count):
    """Returns once a running command has logged `count` rows."""
    path, deadline = Path(folder, "metrics.csv"), time.monotonic() + 300
    while not (path.exists() and len(path.read_bytes().splitlines()) > count):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"the command logged too little: {process.communicate()[1]}")
        time.sleep(0.01)


def read_pulse(path, **flags):
    """Returns a file's samples in µT. Unless it says otherwise, it lasts 1 ms."""
    return files.read_pulse(path, Reading(**flags), usual_s=1e-3).b1_uT
