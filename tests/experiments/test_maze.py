import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial

from folders import read
from jaxrl import Batch, Boredom, Context
from jaxrl.envs.maze import generate_maze, read_maze
from jaxrl.envs.maze.environment import Walk
from jaxrl.experiments import configs, maze
from jaxrl.experiments.cli import main
from jaxrl.experiments.maze import trial
from jaxrl.experiments.maze.networks import Features, LinearDynamics
from toys import KEY

SMALL = "--trials 3 --alphas 0,50 --set boredom.budget=300 --set boredom.noise=0"
SMALL += (
    " --set network.gru=4 --set icm.encoder.hidden=4 --set icm.encoder.size=4 --set icm.width=4"
)


def by_hand(turns, budget, corners):
    """The spec's trial as a plain loop over workers' turns, each a list of steps."""
    workers = [{"limit": budget, "steps": []} for _ in range(3)]
    rounds = []
    for number, turn in enumerate(turns):
        worker = workers[number % 3]
        for step in turn:
            worker["steps"].append(step)
            if step["done"] or len(worker["steps"]) == worker["limit"]:
                rounds.append(worker["steps"])
                total = sum(map(len, rounds))
                bored = 500 * sum(s["intrinsic"] for s in rounds[-1]) <= 5
                if bored or total >= budget:
                    arrivals = [[s["corner"] for s in steps if s["moved"]] for steps in rounds]
                    counts = [np.bincount(x, minlength=corners) for x in arrivals]
                    goals = sum(steps[-1]["terminated"] for steps in rounds)
                    return len(rounds), total, goals, bored, number + 1, sum(counts), counts[-1]
                worker.update(limit=budget - total, steps=[])


@jax.jit
def tally(memories, steps, budget):
    blank = dict.fromkeys(Batch.__dataclass_fields__, jnp.zeros((5, 3)))
    own = {"obs": jnp.zeros((5, 3, 6)), "info": steps, "truncated": steps["done"]}
    batch = Batch(**blank | own | {name: steps[name] for name in ("valid", "terminated")})
    found = []
    for index, stage in enumerate([Boredom(noise=0.0, budget=budget), trial.Visits()]):
        context = Partial(Context, KEY, ()), ((), 0.0, 0.0, None, None)
        memory = memories[index] if memories else stage.init(context[0]((), *context[1]), batch)[1]
        memory, batch, _ = stage.process(context[0](memory, *context[1]), batch)
        found.append(memory)
    return found


def test_boredom_and_visits_total_rounds_as_a_plain_loop_does():
    generator, endings = np.random.default_rng(0), set()
    for budget in generator.integers(1, 150, 40):
        memories, turns = None, []
        while not (memories and memories[0][0].over):
            done = generator.random((5, 3)) < 0.1
            valid = np.cumsum(done, 0) - done == 0  # a worker waits once its round has ended
            steps = {
                "valid": valid,
                "done": done & valid,
                "terminated": done & valid & (generator.random((5, 3)) < 0.5),
                "intrinsic": generator.uniform(0, 0.012, (5, 3)),
                "corner": generator.integers(6, size=(5, 3)),
                "moved": generator.random((5, 3)) < 0.7,
            }
            memories = tally(memories, steps, budget)
            for worker in range(3):
                times = np.flatnonzero(valid[:, worker])
                turns.append([{name: x[t, worker] for name, x in steps.items()} for t in times])
        (totals, _), visits = memories
        found = totals.episodes, totals.steps, visits.goals, totals.bored, visits.turns
        np.testing.assert_equal(
            jax.device_get((*found, visits.arrivals, visits.last)), by_hand(turns, budget, 6)
        )
        endings.add(bool(totals.bored))
    assert endings == {False, True}


def test_entropies_are_the_authors(shared):
    table = pd.read_csv(shared / "data/maze/entropy.csv")
    rounds = [np.array(text.split(":"), int) for text in table["last_round"]]
    found = jax.vmap(trial.entropy)(np.array([np.bincount(x, minlength=32) for x in rounds]))
    np.testing.assert_allclose(found, table["entropy"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.learns
def test_as_published_the_study_matches_the_authors_table(shared):
    folders = [shared / "data/maze" / name for name in ("7_7", "9_9", "11_11")]
    config = configs.MazeStudy(folders, (0.1, 0.5, 0.9), trials=2, as_published=True)
    ours = maze.study(config).tables["trials"]
    theirs = pd.read_csv(shared / "data/maze/published.csv").query("alpha in (0.1, 0.5, 0.9)")
    theirs = theirs.rename(columns=lambda name: name.removesuffix("_mean"))
    for by in ("size", "alpha"):  # each mean of ours is over 42 trials
        a, b = (x.groupby(by).mean() for x in (ours, theirs))
        np.testing.assert_allclose(
            np.log(a[["round", "steps"]] / b[["round", "steps"]]), 0, atol=0.4
        )
        np.testing.assert_allclose(a["goal_rate"], b["goal_rate"], atol=0.12)
        np.testing.assert_allclose(a["entropy_n"], b["entropy_n"], atol=0.15)


def test_the_icms_shortcuts_give_the_plain_layers_and_their_gradient():
    model, corners = LinearDynamics(Features((3,), 2), 5, False), jnp.eye(4)[:, None]
    inputs = corners[:-1], corners[jnp.array([3, 0, 2])], corners[1:]
    params = model.init(KEY, *inputs)

    def plain(params, obs, action, next_obs):
        def layers(x, weights, activation=lambda x: x):
            return (
                activation(x @ weights[0][:-1] + weights[0][-1]) @ weights[1][:-1] + weights[1][-1]
            )

        own, encoder = params["params"]["layers"], params["params"]["encoder"]["layers"]
        before, after = (layers(x, encoder, jax.nn.elu) for x in (obs, next_obs))
        predicted = layers(jnp.concatenate([before, action @ jnp.arange(4.0)[:, None]], -1), own)
        return predicted, after, layers(jnp.concatenate([before, after], -1), own[2:])

    def outcome(function):
        total = jax.value_and_grad(lambda p: sum(jnp.sin(x).sum() for x in function(p, *inputs)))
        return jax.flatten_util.ravel_pytree(jax.jit(total)(params))[0]

    np.testing.assert_allclose(outcome(model.apply), outcome(plain), atol=1e-5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maze")
    maze.generate(configs.MazeGenerate(size=5, out=folder / "small"))
    maze.generate(configs.MazeGenerate(size=9, out=folder / "large"))
    (folder / "large/000.csv").rename(folder / "large/=wide.csv")
    mazes = [str(folder / name) for name in ("small", "large")]
    assert main(["maze", "study", *mazes, *SMALL.split(), "--out", str(folder / "run")]) == 0
    return folder / "run"


@pytest.mark.slow
def test_the_incurious_stop_at_once_and_the_curious_at_the_budget(run):
    trials, summary = pd.read_csv(run / "trials.csv"), read(run / "summary.json")
    assert (
        ",".join(trials)
        == "size,map_no,reward,alpha,round,steps,goal_num,goal_rate,entropy,entropy_n"
    )
    assert trials[["size", "map_no"]].drop_duplicates().values.tolist() == [[5, 0], [9, 1]]
    assert (trials.loc[trials["alpha"] == 0, "round"] == 1).all()
    curious = trials[trials["alpha"] == 50]
    assert (curious["steps"] >= 300).all() and curious["entropy"].nunique() == 6
    assert trials["entropy_n"].between(0, 1, inclusive="right").all()
    assert summary["means"][3]["steps"] == pytest.approx(curious["steps"][-3:].mean())
    assert summary["trials"] == 12 and 0 < summary["batch_occupancy"] <= 1


@pytest.mark.slow
def test_resuming_keeps_finished_trials_and_repeats_the_others_exactly(run, cli):
    shutil.copytree(run, "again")
    _, newest = sorted(Path("again/checkpoint").iterdir(), key=lambda x: int(x.stem[6:]))
    index = {name: x for name, x in read(newest).items() if name != "sha256"}
    newest.write_text(json.dumps(index | {"runs": dict(list(index["runs"].items())[:5])}))
    flags = run.parent / "small", run.parent / "large", SMALL, "--out again --resume"
    assert "as_published" in cli("maze study", *flags, "--as-published", code=2).err
    cli("maze study", *flags)
    assert Path("again/trials.csv").read_bytes() == (run / "trials.csv").read_bytes()
    summary = read("again/summary.json")
    assert summary["trials_per_second"] * summary["run_seconds"] == pytest.approx(12 - 5)


@pytest.mark.parametrize("bored", [False, True])
def test_as_published_takes_the_last_round_or_an_empty_one(bored):
    agent = trial.make(Walk([generate_maze(5, np.random.default_rng(0))]), False, {})
    state = jax.tree.map(lambda x: np.zeros(x.shape, int), jax.eval_shape(agent.init, KEY))
    totals = state.memory["boredom"][0].replace(episodes=2, bored=np.bool_(bored))
    visits = state.memory["visits"].replace(
        arrivals=jnp.array([0, 2, 2]), last=jnp.array([0, 1, 1])
    )
    state = state.replace(memory={"boredom": (totals, None), "visits": visits})
    ours, theirs = (trial.result(np.bool_(flag), agent, state, 0) for flag in (False, True))
    assert (ours["round"], ours["entropy"]) == (2, pytest.approx(np.log(3)))
    assert (theirs["round"], theirs["entropy"]) == (3 - bored, pytest.approx(bored * np.log(2)))


def test_replay_stops_at_the_goal(cli):
    Path("m.csv").write_text("1,1,1,1,1\n1,-1,0,0,1\n1,1,1,0,1\n1,1,1,99,1\n1,1,1,1,1\n")
    cli("maze replay m.csv --actions neSW --out r")
    rows = [[0, 1, 1, 1, 0], [1, 1, 1, 1, -1], [2, 1, 3, 2, 0], [3, 3, 3, 3, 10]]
    assert pd.read_csv("r/path.csv").values.tolist() == rows
    assert read("r/summary.json") == {"steps": 3, "return": 9, "reached_goal": True, "corners": 3}


def test_generated_files_read_back(cli):
    cli("maze generate --size 7 --count 2 --out g")
    corners = [read_maze(f"g/00{number}.csv").corners for number in range(2)]
    assert read("g/summary.json") == {"size": 7, "count": 2, "corners": corners}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate --size 8", "must be odd"),
        ("replay m.csv --actions WNX", "move 3 is 'X'"),
        ("study .", "has no .csv file"),
        ("study --alphas 0,1,0,5", "write decimals as in 0.5"),
        ("study --set icm.scale=1", "--alphas"),
        ("study --set treshold=1", "nearest is 'boredom.threshold'"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, command, message):
    assert message in cli("maze", command, code=2).err
    assert not Path("runs").exists()
