"""What the release abb8f68 stored. `plays.json` has what its agents made of their observations."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from gymnasium.spaces import Box, Discrete

from folders import read, untimed
from jaxrl import InputError
from jaxrl.envs.host import Host
from jaxrl.experiments import saved
from jaxrl.networks import MLP, Conv
from toys import KEY, tiny

STORED = Path(__file__).parents[1] / "format_1"


def assert_plays_as_it_did(name, agent, state):
    obs, then = state.envs.obs, read(STORED / "plays.json")[name]
    carry = agent.initial_carry(len(obs))
    for first in (True, False):
        carry, *now = agent.policy(state)(KEY, carry, obs, np.full(len(obs), first))
    for part, found in zip(("action", "log_prob", "value"), now, strict=True):
        np.testing.assert_allclose(found, then[part], atol=1e-4, err_msg=part)


@pytest.mark.parametrize("name", ["gru", "microgrid"])
def test_a_memory_and_a_vote_play_as_they_did(name):
    assert_plays_as_it_did(name, *saved.load(STORED / name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "microgrid"])
def test_they_go_on_training(name, cli, few_episodes):
    shutil.copytree(STORED / name, "run")
    cli("--config run --steps 384 --out run --resume")
    before, after = untimed(STORED / name), untimed("run")
    pd.testing.assert_frame_equal(after[: len(before)], before, check_dtype=False)
    assert after["env_steps"].iloc[-1] == 384
    assert saved.load("run")[1].updates == len(after)


@pytest.mark.slow
def test_a_mazes_journal_is_kept_but_for_a_row_that_was_cut(cli):
    shutil.copytree(STORED / "maze", "run")
    journal = Path("run/checkpoint/trials.csv")
    journal.write_text(journal.read_text()[:-9])
    cli("--config run --out run --resume")
    now, then = (pd.read_csv(Path(x, "trials.csv")) for x in ("run", STORED / "maze"))
    assert len(now) == 9 and np.isclose(now, then, atol=1e-6).all(1).sum() >= 8
    summary = read("run/summary.json")
    assert summary["trials_per_second"] * summary["run_seconds"] == pytest.approx(1)


@pytest.mark.slow
def test_a_pulse_studys_finished_run_is_kept(cli):
    shutil.copytree(STORED / "rf", "run")
    cli("--config run --out run --resume")
    for name in ("pulse2.mat", "metrics.csv"):
        assert Path("run", name).read_bytes() == (STORED / "rf" / name).read_bytes()


@pytest.mark.parametrize(("name", "run"), [("train", None), ("sweep", 1)])
def test_format_1_opens_and_plays_as_it_did(name, run, cli):
    cli("evaluate", STORED / name, "--out now", "" if run is None else f"--run {run} --seed {run}")
    if run is None:
        then = read(STORED / name / "summary.json")["eval_return"]
    else:
        then = pd.read_csv(STORED / name / "results.csv")["eval_return"][run]
    assert then > 100  # far from a blank agent's
    assert read("now/summary.json")["eval_return"] == pytest.approx(then, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flags"), [("train", ""), ("sweep", "--seeds 2")])
def test_format_1_resumes(name, flags, cli):
    shutil.copytree(STORED / name, "run")
    sizes = "--num-envs 16 --set num_steps=128 --set network.encoder.hidden=4"
    cli(
        name,
        "CartPole-v1",
        sizes,
        flags,
        "--set learning_rate=0.02 --steps 22528 --out run --resume",
    )
    assert untimed("run")["update"].max() == 11
    assert len(untimed("run")) == len(untimed(STORED / name)) * 11 // 10


class Spaces(gymnasium.Env):
    """Has the spaces of the environment that a stored agent met, and pays its action."""

    def __init__(self, observations, actions, show):
        self.observation_space, self.action_space, self.show = observations, actions, show

    def reset(self, *, seed=None, options=None):
        return self.show(), {}

    def step(self, action):
        return self.show(), np.sum(action), True, False, {}


def on_host(observations, actions, encoder, show):
    host = Host(partial(Spaces, observations, actions, show), threads=1)
    return host, tiny(host, encoder=encoder, minibatches=1)


class Own(nn.Module):
    """A user's encoder, with no setting that reaches its `Conv`."""

    @nn.compact
    def __call__(self, obs, train):
        nn.share_scope(self, conv := Conv((2,), hidden=(3,), name="inner"))
        return conv(obs, train)


@pytest.mark.parametrize("encoder", [Conv((2,), hidden=(3,)), Own()], ids=["ours", "own"])
def test_frames_stay_channel_last_and_actions_keep_their_start(encoder):
    frames, then = Box(0, 255, (2, 5, 5), np.uint8), read(STORED / "plays.json")["frames"]
    frames.seed(0)
    host, agent = on_host(frames, Discrete(5, start=2), encoder, frames.sample)
    with host:
        state = agent.load(STORED / "frames")
        value = agent.policy(state)(KEY, (), state.envs.obs, state.envs.first)[3]
        np.testing.assert_allclose(value, then["value"], atol=1e-4)
        assert np.median(agent.evaluate(state, KEY, 9)) == then["return"]


def test_a_whole_numbered_box_is_neither_scaled_nor_rounded_up():
    host, agent = on_host(Discrete(3, start=4), Box(0, 9, (1,), int), MLP((3,)), lambda: 5)
    with host:
        state = agent.load(STORED / "dial")
        assert state.envs.obs.tolist() == [5] * 4
        assert agent.evaluate(state, KEY, 1) == read(STORED / "plays.json")["dial"]["return"] == 5
        state.params["policy"]["params"]["policy"]["bias"] += 0.6  # its mean goes from 5.3 to 5.9
        assert agent.evaluate(state, KEY, 1) == 5
        trained = agent.set({"learning_rate": 0}).fit(state, 16 * (state.updates.item() + 1))
        assert agent.evaluate(trained, KEY, 1) == 6  # as its training now rounds


def test_an_agent_without_normalization_refuses_one_that_had_it():
    agent, _ = saved.load(STORED / "train")
    with pytest.raises(InputError, match="normalize_obs=True"):
        agent.set({"normalize_obs": False}).load(STORED / "train" / "checkpoint")
