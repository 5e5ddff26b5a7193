import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import InputError, Stage
from jaxrl.runtime import capacity, parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots
from toys import KEY, assert_trees_close, tiny

RATES = [1e-3, 1e-2]


@pytest.fixture(scope="module")
def agent():
    return tiny("CartPole-v1")


@pytest.fixture(scope="module")
def runs(agent):
    return agent.sweep(KEY, 5 * 16, seeds=2, grid={"learning_rate": jnp.array(RATES)})


def test_a_run_in_a_sweep_equals_that_run_alone(agent, runs):
    assert runs.seeds == [0, 1, 0, 1]
    for i, (own, state) in enumerate(runs):
        assert own.learning_rate == runs.rows[i]["learning_rate"] == pytest.approx(RATES[i // 2])
        alone = agent.set({"learning_rate": RATES[i // 2]})
        assert_trees_close(state, alone.fit(jax.random.fold_in(KEY, i % 2), 5 * 16), 1e-5)


def test_one_run_can_be_used_saved_and_trained_on(runs, tmp_path):
    agent, state = runs[3]
    _, action, *_ = agent.policy(state)(KEY, (), np.zeros((1, 4)), np.ones(1, bool))
    assert action.shape == (1,)
    agent.save(tmp_path, state)
    assert_trees_close(agent.load(tmp_path), runs[-1][1])
    assert agent.fit(state, 6 * 16).updates == 6


class Until(Stage):
    """Stops after its own number of steps, and turns NaN after another."""

    steps: float = 1e9
    poison: float = 1e9

    def loss(self, ctx, batch, out):
        return jnp.where(ctx.env_steps >= self.poison, jnp.nan, 0) * out.value.sum(), {}

    def stop(self, ctx):
        return ctx.env_steps >= self.steps


@pytest.mark.slow
def test_a_free_slot_takes_the_next_run_and_no_result_depends_on_it(agent, caplog):
    agent = agent.replace(stages=(*agent.stages, Until()))
    lengths, order = [6, 1, 2, 1, 2], []
    rows = [{"until.steps": 16.0 * n, "env.gravity": 5.0 + i} for i, n in enumerate(lengths)]
    rows[2]["until.poison"] = 16.0
    with jax.log_compiles():
        narrow = agent.sweep(
            KEY, 100, rows=rows, slots=2, callback=lambda run, _: order.append(run)
        )
    assert sum("Compiling jit(_advance)" in line for line in caplog.messages) == 1
    assert order == [0, 1, 0, 2, 0, 0, 3, 0, 4, 0, 4]  # run 2's second update is undone
    assert narrow.diverged == [False, False, True, False, False]
    assert [int(state.updates) for _, state in narrow] == [6, 1, 1, 1, 2]

    del rows[2]["until.poison"]
    wide = agent.sweep(KEY, 100, rows=rows)
    for run in (0, 1, 3, 4):
        assert_trees_close(narrow[run][1], wide[run][1], 1e-5)


@pytest.mark.slow
def test_static_settings_get_a_program_each_and_keep_picks_what_stays():
    def keep(agent, state):
        return state.updates, agent.evaluate(state, KEY, 1)[0]

    runs = tiny().sweep(KEY, 32, [7], {"env.pay": [1, 2], "num_steps": [4, 8]}, keep=keep)
    assert [tuple(map(int, kept)) for _, kept in runs] == [(2, 3), (1, 3), (2, 6), (1, 6)]
    assert runs.seeds == [7] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"gama": [1]}}, "nearest is 'gamma'"),
        ({"grid": {"gamma": np.array([0.5, 2])}}, "gamma must be from 0 to 1"),
        ({"grid": {"gamma": 0.5}}, "must be a list"),
        ({"grid": {"minibatches": [2, 3]}}, "must divide"),
        ({"grid": {"lam": [1]}, "rows": [{"lam": 0}]}, "both in the grid and in a row"),
        ({"grid": {"lam": range(1000), "gamma": range(1000)}}, "this one has 1,000,000"),
        ({"rows": []}, "one or more"),
        ({"seeds": 0}, "from 1 to"),
        ({"slots": 0}, "at least 1"),
    ],
)
def test_a_bad_sweep_is_refused(agent, options, message):
    with pytest.raises(InputError, match=message):
        agent.sweep(KEY, 16, **options)


@pytest.mark.slow
def test_default_slots_narrow_until_their_temporaries_fit_and_given_ones_are_refused(monkeypatch):
    agent, mesh = tiny(num_steps=512), parallel.mesh(jax.devices()[:1])
    plan = Plan([agent], KEY, 8)
    states = 8 * capacity.of_tree(jax.eval_shape(agent.init, KEY))
    monkeypatch.setattr(capacity, "limit", lambda: 5e5)
    assert states < 5e4  # so the shapes alone would let it pass

    slots = Slots(plan, list(range(8)), None, mesh, teams=1)
    done = [run for team, _ in slots.train(2048, 2048) for run in team.finished]
    assert 1 <= slots.width < 8
    assert done == list(range(8))
    with pytest.raises(InputError, match="8 slots need at least"):
        next(Slots(plan, list(range(8)), 8, mesh, teams=1).train(2048, 2048))
