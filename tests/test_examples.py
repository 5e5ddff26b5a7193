import re
import runpy
from pathlib import Path

import pytest

from folders import read
from toys import finish, python

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs" / "examples"
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "least"),
    [("own_loop", 150), ("own_reward", 60), ("own_environment", 0.95), ("population", 150)],
)
@pytest.mark.learns
def test_an_example_learns(name, least, capsys):
    runpy.run_path(EXAMPLES / f"{name}.py")
    returns = re.findall(r"mean return (\S+)", capsys.readouterr().out)
    assert min(map(float, returns)) > least  # random play gets 22 on CartPole


@pytest.mark.learns
def test_the_cost_limit_holds_and_costs_little(capsys):
    runpy.run_path(EXAMPLES / "cost_limit.py")
    paid, cost, _ = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))
    assert 42 < paid < 53  # the best within the limit is 50, and without it 100
    assert cost < 0.27


@pytest.mark.learns
def test_training_in_many_worlds_holds_at_their_ends(capsys):
    runpy.run_path(EXAMPLES / "many_worlds.py")
    rows = [re.findall(r"\d+", line) for line in capsys.readouterr().out.splitlines()]
    worst = [min(map(int, row)) for row in rows]
    assert max(worst[:3]) < 100 < min(worst[3:])


@pytest.mark.learns
def test_a_privileged_critic_learns_sooner(capsys):
    runpy.run_path(EXAMPLES / "noisy_sensors.py")
    plain, privileged = map(float, re.findall(r"mean return (\S+)", capsys.readouterr().out))
    assert privileged > plain + 100


@pytest.mark.learns
def test_meta_learning_beats_thompson_sampling_over_ten_pulls(capsys):
    runpy.run_path(EXAMPLES / "meta_bandits.py", run_name="__main__")
    learned, thompson, _ = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert learned > thompson > 5.7


@pytest.mark.learns
def test_crossq_swings_the_pendulum_up(cli):
    cli(f"train Pendulum-v1 --agent {EXAMPLES / 'crossq.py'}:make --steps 1e5 --out run")
    assert read("run/summary.json")["eval_return"] > -200


@pytest.mark.learns
def test_a_clone_plays_as_its_teacher_and_ppo_goes_on_from_it(cli):
    runpy.run_path(EXAMPLES / "cloning.py", run_name="__main__")
    cli(f"train CartPole-v1 --agent {EXAMPLES / 'cloning.py'}:make --steps 2e4 --out clone")
    cli("train CartPole-v1 --algo ppo --from clone --steps 2e4 --out tuned")
    assert min(read(f"{x}/summary.json")["eval_return"] for x in ("clone", "tuned")) > 450


def test_a_saved_policy_plays_in_a_fresh_process():
    out, _ = finish(python(EXAMPLES / "saved_policy.py", ROOT / "tests" / "format_1" / "train"))
    assert float(out.split()[-1]) > 60
