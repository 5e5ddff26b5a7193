"""Spares the commands' tests from tracing the same agent, and drawing the same figure, again."""

import itertools
import pickle
import signal

import pytest
from matplotlib.figure import Figure

from jaxrl import envs, rollout
from jaxrl.experiments.microgrid import scores
from jaxrl.experiments.runs import plots
from jaxrl.experiments.runs.progress import Watch


@pytest.fixture(scope="module", autouse=True)
def share_environments():
    """Gives one object for equal environments, since `jit` tells them apart by identity."""
    assemble, made = envs.assemble, {}

    def shared(name, values):
        env, *rest = assemble(name, values)
        if isinstance(name, str) and not rollout.on_host(env):
            env = made.setdefault((name, pickle.dumps(vars(env))), env)
        return env, *rest

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(envs, "assemble", shared)
        yield


@pytest.fixture(scope="module", autouse=True)
def draw_metrics_once():
    """Leaves training.png blank if the same metrics were drawn before: it outlasts a short run."""
    draw, drawn = plots.training, set()

    def once(metrics):
        if tuple(metrics) in drawn:
            return Figure((1, 1))
        drawn.add(tuple(metrics))
        return draw(metrics)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "training", once)
        yield


@pytest.fixture
def few_episodes(monkeypatch):
    """Scores a microgrid on fewer episodes, and leaves its baselines as they are."""
    monkeypatch.setattr(scores, "episodes_for", lambda days: 4)
    monkeypatch.setattr(scores, "tuned", lambda env, params, controller, days: controller)


@pytest.fixture
def sigterm_at(monkeypatch):
    """Returns a function after which this process gets SIGTERM, at the end of that many chunks."""

    def arrange(chunk):
        lap, chunks = Watch.lap, itertools.count(1)

        def stop(watch, *arguments):
            if next(chunks) == chunk:
                signal.raise_signal(signal.SIGTERM)
            return lap(watch, *arguments)

        monkeypatch.setattr(Watch, "lap", stop)

    return arrange
