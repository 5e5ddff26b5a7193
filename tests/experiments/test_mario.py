import json
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from folders import read, untimed
from jaxrl.envs.mario import Game, console, game, observations
from jaxrl.experiments import configs
from jaxrl.experiments.mario import film, players, study
from jaxrl.experiments.runs import agents

emulated = pytest.mark.skipif(sys.version_info < (3, 13), reason="nes-py 9 needs Python 3.13")
STILL = game.Status(x=100, best_x=140, clock=300, score=0, big=False, flag=False, dead=False)


@pytest.mark.parametrize(
    ("change", "dense", "sparse"),
    [
        ({}, -0.005, 0),
        ({"x": 101, "clock": 299}, 0.085, 0),
        ({"x": 150, "best_x": 150}, 0.2, 1),
        ({"big": True, "score": 1000}, 2.995, 0),
        ({"flag": True}, 49.995, 5),
        ({"dead": True, "x": 90}, -5.2, -1),
    ],
)
def test_the_rewards_of_a_frame(change, dense, sparse):
    assert game.dense(STILL, STILL._replace(**change)) == pytest.approx(dense)
    assert game.sparse(STILL, STILL._replace(**change)) == sparse
    assert game.REWARDS["flag"](STILL, STILL._replace(**change)) == 5 * ("flag" in change)


def test_tiles_equal_a_plain_loop():
    for ram in (
        np.random.default_rng(0).choice([0, 1, 2, 0x24, 0x54, 0xC2, 90], (50, 2048)).tolist()
    ):
        ram[0x6D], ram[0x71A], ram[0xB5] = 2, 1 + ram[0] % 2, 1
        x, edge = 512 + ram[0x86], 256 * ram[0x71A] + ram[0x71C]
        left, expected = (x + 8) // 16 - 4, np.zeros((3, 13, 16))
        for row, place in np.ndindex(13, 16):
            c = left + place
            cell = ram[0x500 + 208 * (c // 16 % 2) + 16 * row + c % 16]
            seen = 16 * c + 15 >= edge and 16 * c < edge + 256
            expected[0, row, place] = seen and cell not in (0, 0x24, 0xC2)
            expected[1, row, place] = any(
                ram[0x0F + i]
                and ram[0xB6 + i] == 1
                and (256 * ram[0x6E + i] + ram[0x87 + i] + 8) // 16 == c
                and (ram[0xCF + i] - 16) // 16 == row
                for i in range(5)
            )
            expected[2, row, place] = (row, place) == ((ram[0xCE] - 8) // 16, 4)
        np.testing.assert_array_equal(observations.tiles(np.uint8(ram))[:-7], expected.ravel())


def test_a_small_picture_keeps_the_brightness_and_the_sides():
    screen = np.zeros((240, 256), np.uint8)
    screen[:120, :128] = 255
    expected = np.zeros((42, 42))
    expected[:21, :21] = 255
    np.testing.assert_array_equal(observations.shrink(screen), expected)


class Short:
    """A console on which Mario gains a pixel a frame, and dies at the sixth."""

    _flag_get = _is_dead = False
    _time = _score = _status_value = 0
    _is_dying = property(lambda self: self.ram[0x86] == 6)

    def __init__(self):
        self.ram = np.zeros(2048, np.uint8)

    def reset(self):
        self.ram[:] = 0

    def observation(self, mode):
        return np.zeros((240, 256), np.uint8)

    def _frame_advance(self, buttons):
        assert not self._is_dying, "stepped after the end"
        self.ram[0x86] += 1

    def _did_step(self, done):
        assert not done


def test_a_finished_game_is_not_stepped(monkeypatch):
    monkeypatch.setattr(console, "emulator", lambda level: Short())
    monkeypatch.setattr(console, "buttons", lambda name: [0])
    monkeypatch.setitem(game.REWARDS, "dense", lambda old, new: 1.0)
    env = Game()
    assert [env.step(0)[1:3] for _ in range(2)] == [(4, False), (2, True)]
    env.reset()
    assert env.step(0)[1:3] == (4, False)


def test_without_the_extra_one_line_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(console, "find_spec", lambda name: None)
    for command in ("mario train", "mario replay actions.txt"):
        (line,) = cli(command, code=2).err.splitlines()
        assert "jaxrl[mario]" in line
    assert not list(Path().iterdir())


@emulated
@pytest.mark.parametrize("name", ["flag", "death"])
@pytest.mark.slow
def test_replay_and_the_game_equal_the_recordings(name, shared, cli):
    stem = shared / "data" / "mario" / f"1-1-simple-4-{name}"
    expected = pd.read_csv(f"{stem}.steps.csv")
    cli("mario replay", Path(f"{stem}.actions.txt"), "--out played")
    pd.testing.assert_frame_equal(pd.read_csv("played/steps.csv"), expected, check_dtype=False)

    actions = film.read_actions(f"{stem}.actions.txt", "simple")[: len(expected)]
    with closing(Game(reward="sparse", draw=False)) as env:
        steps = [env.step(action) for action in actions]
    assert [x[4]["x_pos"] for x in steps] == expected["x_pos"].tolist()
    assert [x[2] for x in steps] == expected["terminated"].tolist()
    assert sum(x[1] for x in steps) == {"flag": 20 + 5, "death": 9 - 1}[name]


@emulated
def test_the_game_equals_the_packages_wrapper_and_forgets_all_at_a_reset():
    import gymnasium
    from gym_super_mario_bros.actions import COMPLEX_MOVEMENT
    from nes_py.wrappers import JoypadSpace

    actions = np.random.default_rng(0).choice(12, 40, p=[0.02] * 3 + [0.4] * 2 + [0.02] * 7)
    theirs = JoypadSpace(gymnasium.make("SuperMarioBros-3-2-v0"), COMPLEX_MOVEMENT)
    with closing(theirs), closing(Game("3-2", "pixels", "sparse", "complex", 2)) as ours:
        theirs.reset()
        first, _ = ours.reset()
        assert (first == first[..., :1]).all()
        steps = [ours.step(action) for action in actions]
        for action, (obs, *_, info) in zip(actions, steps, strict=True):
            *_, expected = [theirs.step(action) for _ in range(2)][-1]
            assert info["x_pos"] == expected["x_pos"]
            grey = theirs.unwrapped.observation("grayscale")
            np.testing.assert_array_equal(obs[..., -1], observations.shrink(grey))
        np.testing.assert_array_equal(steps[-1][0][..., :-1], steps[-2][0][..., 1:])
        np.testing.assert_array_equal(ours.reset()[0], first)
        np.testing.assert_equal([ours.step(action) for action in actions], steps)
        assert sum(x[1] for x in steps) == 1


@emulated
def test_standing_still_is_cut_off_at_no_cost():
    with closing(Game(reward="sparse", patience=3)) as env:
        assert [env.step(0)[1:4] for _ in range(3)] == [(0, False, False)] * 2 + [(0, False, True)]


@emulated
@pytest.mark.slow
def test_a_run_resumes_replays_and_plays_another_level(cli):
    train = "mario train --num-envs 2 --set num_steps=8 --set env.patience=4 --eval-episodes 2"
    train += " --set epochs=1 --set minibatches=1 --set rate_floor=1 --no-curiosity"
    train += " --set ppo.entropy_weight=0.003"  # like the rate, it would follow the first --steps
    cli(train, "--steps 64 --threads 2 --out whole")
    cli(train, "--steps 32 --threads 1 --out parts")
    cli("--config parts/config.json --steps 64 --out parts --resume")
    assert untimed("parts").equals(untimed("whole"))

    episodes, summary = pd.read_csv("whole/episodes.csv"), read("whole/summary.json")
    assert summary["eval_mean_x"] == episodes["best_x"].mean()
    assert summary["random_mean_x"] >= 40  # where Mario starts
    cli("mario replay whole/best.actions.txt --out again")
    steps, best = pd.read_csv("again/steps.csv"), episodes.loc[episodes["best_x"].idxmax()]
    assert (steps["x_pos"].max(), steps["x_pos"].iloc[-1]) == (best["best_x"], best["x_pos"])
    assert Path("again/replay.gif").read_bytes() == Path("whole/best.gif").read_bytes()
    assert Image.open("whole/best.gif").size == (256, 240)

    cli("evaluate whole --level 1-2 --out below")
    below, above = (Image.open(f"{run}/best.gif").convert("L") for run in ("below", "whole"))
    assert np.mean(below) < np.mean(above) / 2  # it is dark underground


@emulated
def test_of_several_levels_the_seed_chooses_one():
    with closing(Game("1-1, 1-2", "pixels")) as both, closing(Game("1-2", "pixels")) as below:
        for seed, is_below in [(7, True), (4, False), (None, True)]:
            both.reset(seed=seed), below.reset()
            ends = [[env.step(1)[0] for _ in range(5)][-1] for env in (both, below)]
            assert np.array_equal(*ends) == is_below


@emulated
@pytest.mark.slow
def test_one_agent_trains_on_several_levels_with_another_bonus_and_is_scored_on_each(cli):
    train = "mario train --num-envs 2 --set num_steps=8 --set env.patience=4 --eval-episodes 2"
    train += " --set epochs=1 --set minibatches=1 --steps 32"
    cli(train, "--level 1-1,1-2 --set curiosity=rnd --out both")
    assert pd.read_csv("both/metrics.csv")["rnd.bonus"].gt(0).all()
    episodes, summary = pd.read_csv("both/episodes.csv"), read("both/summary.json")
    assert episodes["level"].tolist() == ["1-1"] * 2 + ["1-2"] * 2
    assert summary["levels"][1]["eval_mean_x"] == episodes["best_x"][2:].mean()
    cli("mario replay both/best.actions.txt --out again --level", summary["best_level"])
    assert Path("again/replay.gif").read_bytes() == Path("both/best.gif").read_bytes()


@emulated
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--level 1-1,1-1", "repeat one"),
        ("--level 1-1,9-1", "not '9-1'"),
        ("--no-curiosity --set curiosity=rnd", "disagree"),
        ("--preset original --set curiosity=rnd", "has the ICM"),
    ],
)
def test_flags_that_do_not_fit_are_refused(cli, flags, message):
    assert message in cli("mario train", flags, code=2).err


@pytest.mark.parametrize("reward", ["sparse", "flag"])
def test_a_rare_reward_outweighs_the_bonus_which_then_fades(reward):
    env = SimpleNamespace(action_space=lambda params: SimpleNamespace(n=7))
    agent = players.make(env, None, study._record(configs.MarioTrain(reward=reward)))
    assert agent.settings()["icm.scale"] / (1 - agent.gamma) < 0.5  # a milestone pays 1
    assert agent.settings()["icm.fade"] == 1


def test_the_original_preset_has_its_documented_settings_and_sizes():
    record = study._record(configs.MarioTrain(preset="original"))
    env = SimpleNamespace(action_space=lambda params: SimpleNamespace(n=7))
    agent = players.make(env, None, record)
    expected = {
        **{"gamma": 0.9, "lam": 1, "normalize_reward": False, "a2c.weight": 0.1},
        **{"a2c.value_weight": 1, "a2c.entropy_weight": 0.01, "icm.scale": 1.44, "icm.beta": 0.2},
        **{"icm.normalize": False, "icm.detach_target": True, "icm.fade": 0},
    }
    assert expected.items() <= agent.settings().items()
    pictures = np.zeros((1, 1, 42, 42, 4), np.uint8)
    encoder = agent.stages[-1].encoder
    assert jax.eval_shape(encoder.init_with_output, jax.random.key(0), pictures)[0].shape[2] == 288


@emulated
def test_a_resumed_run_keeps_the_defaults_of_its_own_version(tmp_path):
    asked = study._record(configs.MarioTrain(preset="original"))
    assert asked["settings"].pop("env.black_sky")
    asked["settings"] |= {"gamma": 0.99, "lam": 0.0, "learning_rate": 1e-4, "rate_floor": 1.0}
    asked["settings"] |= {"a2c.entropy_weight": 0.0, "icm.scale": 100.0}
    asked["settings"]["network.encoder.standardize"] = False
    then = agents.complete(asked, agents.build(asked, players.make))
    stored = then | {"format_version": 1, "command": "mario train"}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    asked = study._record(configs.MarioTrain(preset="original", out=tmp_path, resume=True))
    assert agents.complete(asked, agents.build(asked, players.make)) == then


@emulated
def test_mario_stands_out_from_a_black_sky_alone():
    def contrast(black_sky):
        with closing(Game(observation="pixels", black_sky=black_sky)) as env:
            picture = [env.step(0)[0] for _ in range(5)][-1][..., -1].astype(int)
            for _ in range(4):  # up in the air, clear of the hill behind him
                jumping = env.step(5)[0][..., -1].astype(int)
        return np.abs(jumping - picture)[22:32, 4:12].max()

    assert contrast(False) < 40 < 80 < contrast(True)


@emulated
def test_pixels_fit_the_agent():
    agent = agents.build(study._record(configs.MarioTrain(preset="original")), players.make)
    state = jax.eval_shape(agent.init, jax.random.key(0))
    assert (state.envs.obs.shape, state.envs.obs.dtype) == ((8, 42, 42, 4), np.uint8)
    assert jax.eval_shape(agent.step, state)[0] == state


@emulated
@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("1\n\n7\n", "", "row 3: 7 is no action"),
        ("1\n2.5\n", "", "row 2: 2.5 is no action"),
        ("1\nright\n", "", "row 2"),
        ("\n", "", "found no actions"),
        ("1\n", "--level 9-1", "from 1-1 to 8-4"),
        ("1\n", "--skip 0", "--skip"),
    ],
)
def test_bad_input_exits_2(cli, text, flags, message):
    Path("a.txt").write_text(text)
    assert message in cli("mario replay a.txt", flags, code=2).err
    assert list(Path().iterdir()) == [Path("a.txt")]
