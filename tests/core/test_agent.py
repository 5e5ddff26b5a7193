import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import A2C, PPO, InputError, Stage
from jaxrl.distributions import Categorical
from jaxrl.networks import MLP, Conv, Output
from toys import KEY, Blind, Counter, Screen, Target, assert_trees_close, finish, python, tiny

pytestmark = pytest.mark.slow


class Spy(Stage):
    """Keeps the last rollout, and reports on what the update sees."""

    def init(self, ctx, batch):
        return (), batch

    def process(self, ctx, batch):
        return batch, batch, {}

    def loss(self, ctx, batch, out):
        drift = jnp.abs(out.dist.log_prob(batch.action) - batch.log_prob).max()
        whole = {"advantage": batch.advantage, "target": batch.target}
        return 0.0, {"drift": drift, "value_drift": jnp.abs(out.value - batch.value).max(), **whole}


def plus(agent, *stages):
    return agent.replace(stages=(*agent.stages, *stages))


def shaken(state):
    """Returns the state with large random weights, so that every input matters."""
    noise = optax.tree.random_like(KEY, state.params["policy"])
    return state.replace(params=state.params | {"policy": noise})


def value_of(agent, state, observations):
    """Returns the critic's value after seeing the observations of one episode."""
    carry = agent.initial_carry(1)
    for t, x in enumerate(observations):
        carry, *_, value = agent.policy(state)(KEY, carry, np.array([[x]]), np.array([t == 0]))
    return value.item()


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("ends", [False, True])
def test_the_critic_values_the_final_observation_at_a_time_limit(recurrent, ends):
    plain = {"lam": 0.0, "gamma": 0.5, "minibatches": 1, "normalize_reward": False}
    agent = plus(tiny(Counter(ends=ends), "ppo", False, recurrent, **plain), Spy())
    state = shaken(agent.init(KEY))
    _, metrics = agent.train(state, 1)
    v1, v2, v3 = (value_of(agent, state, np.arange(n + 1.0)) for n in (1, 2, 3))
    expected = 1 + 0.5 * np.array([v1, v2, 0 if ends else v3, v1])
    np.testing.assert_allclose(metrics["spy.target"][0, :, 0], expected, atol=1e-5)


def test_the_targets_follow_value_lam_or_n_step():
    base = {"gamma": 0.5, "minibatches": 1, "normalize_reward": False, "lam": 0.0}
    for settings in ({"value_lam": 1.0}, {"n_step": 3}):
        agent = plus(tiny(Counter(ends=True), **base, **settings), Spy())
        _, metrics = agent.train(shaken(agent.init(KEY)), 1)
        np.testing.assert_allclose(metrics["spy.target"][0, :3, 0], [1.75, 1.5, 1], atol=1e-5)


@pytest.mark.parametrize(("normalize", "cell"), [(False, "gru"), (True, "gru"), (False, "mingru")])
def test_the_update_replays_the_memory_that_acted(normalize, cell):
    settings = {"learning_rate": 0.0, "normalize_obs": normalize, "network.cell": cell}
    agent = plus(tiny(Counter(), "ppo", False, True, **settings), Spy())
    state, metrics = agent.train(shaken(agent.init(KEY)), 2)
    assert max(metrics["spy.drift"].max(), metrics["spy.value_drift"].max()) < 1e-5
    values = state.memory["spy"].value[:, 0].tolist()  # of the observations 1, 2, 0, 1
    assert values[0] != pytest.approx(values[1], abs=1e-3)
    if not normalize:
        assert values[0] == pytest.approx(values[3], abs=1e-5)


@pytest.mark.parametrize("columns", [False, True])
def test_each_step_is_in_one_minibatch_of_each_epoch(columns):
    class Tally(Stage):
        """Its weights go down by one for each visit."""

        def init(self, ctx, batch):
            return jnp.zeros(batch.valid.size), ()

        def process(self, ctx, batch):
            number = jnp.arange(batch.valid.size).reshape(batch.valid.shape)
            return (), batch.replace(info={"number": number}), {}

        def loss(self, ctx, batch, out):
            return ctx.params[batch.info["number"]].sum(), {"size": batch.valid.size}

    sizes = {"num_envs": 6, "num_steps": 5, "minibatches": 3, "epochs": 2}
    agent = tiny(**sizes, stale=columns, learning_rate=1.0)
    agent = agent.replace(stages=(Tally(),), optimizer=optax.sgd)
    state, metrics = agent.train(agent.init(KEY), 1)
    assert state.params["tally"].tolist() == [-2] * 30
    assert metrics["tally.size"] == 10


class Bowl(Stage):
    """Descends w²/2 from w = 1."""

    learning_rate: float = 0.25

    def init(self, ctx, batch):
        return jnp.ones(()), ()

    def loss(self, ctx, batch, out):
        return ctx.params**2 / 2, {}


@pytest.mark.parametrize(("stale", "expected"), [(False, 0.75**2), (True, 1 - 2 * 0.25)])
def test_stale_workers_take_their_gradient_at_the_weights_that_acted(stale, expected):
    agent = tiny(stale=stale, max_grad_norm=1e-3).replace(stages=(Bowl(),), optimizer=optax.sgd)
    assert agent.train(agent.init(KEY), 1)[0].params["bowl"] == pytest.approx(expected)


def test_the_policys_gradient_is_clipped():
    agent = tiny(minibatches=1, learning_rate=1.0, max_grad_norm=0.01).replace(optimizer=optax.sgd)
    before = agent.init(KEY)
    moved = optax.tree.sub(agent.train(before, 1)[0].params, before.params)
    assert optax.tree.norm(moved) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(("size", "expected"), [(3.0, -1.0), (0.01, -0.2)])
def test_advantages_are_standardized_unless_they_are_only_noise(size, expected):
    signs = jnp.array([[1.0, -1.0]])
    batch = plus(tiny(num_envs=2, num_steps=1), Spy()).init(KEY).memory["spy"]
    batch = batch.replace(advantage=7 + size * signs, valid=signs != 0)
    dist = Categorical(jnp.array([[[1.0, 0.0], [-1.0, 0.0]]]))  # action 0's log-chances differ by 1
    _, metrics = A2C(standardize=True).loss(None, batch, Output(dist, 0 * signs, signs))
    assert 2 * metrics["policy_loss"] == pytest.approx(expected, rel=1e-3)


def test_a_subclass_changes_the_advantages_before_they_are_standardized():
    class Contrary(PPO):
        def loss(self, ctx, batch, out):
            return super().loss(ctx, batch.replace(advantage=-5 * batch.advantage), out)

    def change(stage):
        agent = tiny(Target(), minibatches=1, max_grad_norm=None, learning_rate=1.0)
        agent = agent.replace(optimizer=optax.sgd, stages=(stage(0.0, 0.0),))
        before = agent.init(KEY)
        return optax.tree.sub(agent.train(before, 1)[0].params["policy"], before.params["policy"])

    plain = change(PPO)
    assert optax.tree.norm(plain) > 0.01
    assert_trees_close(change(Contrary), optax.tree.scale(-1, plain), 1e-5)


def test_what_a_stage_precomputes_belongs_to_the_minibatch_of_its_loss():
    class Early(Stage):
        def precompute(self, ctx, batch):
            return batch.log_prob

        def loss(self, ctx, batch, out):
            gaps = (jnp.abs(x - batch.log_prob).max() for x in (ctx.precomputed, out.value))
            return 0.0, dict(zip(("own", "other"), gaps, strict=True))

    agent = plus(tiny("CartPole-v1", epochs=3), Early())
    _, metrics = agent.train(shaken(agent.init(KEY)), 1)
    assert metrics["early.own"] == 0 < metrics["early.other"]


def test_steps_that_a_stage_marks_invalid_stay_so_in_the_update():
    class Halve(Stage):
        def process(self, ctx, batch):
            return (), batch.replace(valid=batch.valid.at[:2].set(False)), {}

        def loss(self, ctx, batch, out):
            return 0.0, {"share": batch.valid.mean()}

    agent = plus(tiny(), Halve())
    assert agent.train(agent.init(KEY), 1)[1]["halve.share"] == 0.5


def test_target_kl_ends_an_update():
    def turns(limit):
        agent = tiny(Target(), epochs=10, minibatches=1, learning_rate=0.1, target_kl=limit)
        state, _ = agent.train(agent.init(KEY), 1)
        return optax.tree.get(state.opt_states["policy"], "count")

    assert 1 <= turns(0.01) < turns(1e9) == 10


@pytest.mark.slow
def test_the_step_that_crosses_target_kl_can_be_kept():
    agent = tiny(Target(), epochs=10, minibatches=1, learning_rate=0.1, target_kl=1e-6)
    state, _ = agent.replace(crosses_kl=True).train(agent.init(KEY), 1)
    assert optax.tree.get(state.opt_states["policy"], "count") == 2  # the first is at a KL of 0


def test_the_rate_decays_to_its_floor_and_stays_there():
    agent, rates = tiny(learning_rate=0.1, rate_floor=0.2), []

    def note(state, metrics):
        rates.extend(metrics.get("learning_rate", []))

    agent.fit(agent.fit(KEY, 4 * 16, note), 6 * 16, note)
    np.testing.assert_allclose(rates, [0.1, 0.08, 0.06, 0.04, 0.02, 0.02], rtol=1e-5)


def test_fit_makes_the_updates_asked_for_whatever_its_chunks():
    agent, seen = tiny(), []
    state = agent.fit(KEY, 307 * 16 - 5, lambda _, m: seen.append(len(m.get("loss", []))))
    assert seen[1] > 1
    assert state.updates == sum(seen) == 307


def test_a_stage_acts_in_training_only_and_can_stop_it():
    class Stubborn(Stage):
        def act(self, ctx, dist, action):
            return jnp.zeros_like(action)

        def stop(self, ctx):
            return ctx.env_steps >= 48

    agent = plus(tiny(Target(), learning_rate=0.0), Stubborn(), Spy())
    state = agent.fit(KEY, 1e4)
    assert (state.updates, state.stopped, state.diverged) == (3, True, False)
    assert not state.memory["spy"].action.any()
    assert agent.evaluate(state, KEY, greedy=False).mean() == pytest.approx(1.5, abs=0.3)
    assert_trees_close(agent.train(state, 1)[0], state)


def test_an_update_that_is_not_finite_is_undone():
    class Poison(Stage):
        def loss(self, ctx, batch, out):
            return jnp.where(ctx.env_steps >= 32, jnp.nan, 0) * out.value.sum(), {}

    agent = plus(tiny(), Poison())
    good = agent.fit(agent.init(KEY, 1e3), 32)
    with pytest.warns(UserWarning, match="update 3 was not finite"):
        state = agent.fit(good, 1e3)
    assert_trees_close(state, good.replace(stopped=True, diverged=True))


def test_the_loop_is_traced_once_whatever_the_floats():
    traces = []

    class Count(Stage):
        def stop(self, ctx):
            traces.append(1)
            return False

    agent = plus(tiny("CartPole-v1", "ppo", True), Count())
    state = agent.init(KEY)
    traces.clear()  # of the check that `init` makes
    state, _ = agent.train(agent.train(state, 1)[0], 1)
    agent.set({"learning_rate": 0, "icm.scale": 0.5, "env.gravity": 9}).train(state, 1)
    assert len(traces) == 1


def test_the_policy_applies_the_statistics_of_training():
    agent = tiny(num_steps=6)
    state = shaken(agent.fit(KEY, 48))
    np.testing.assert_allclose([state.obs_moments.mean, state.obs_moments.variance], [[1], [2 / 3]])
    raw = value_of(agent.set({"normalize_obs": False}), state, [1 / np.sqrt(2 / 3)])
    assert value_of(agent, state, [2.0]) == pytest.approx(raw, abs=1e-5)


def test_dropout_acts_in_the_update_alone():
    agent = plus(tiny(encoder=MLP((8,), dropout=0.5), learning_rate=0.0), Spy())
    state, metrics = agent.train(shaken(agent.init(KEY)), 1)
    assert metrics["spy.value_drift"] > 0.01
    assert not np.ptp(state.memory["spy"].value, axis=1).any()


@pytest.mark.parametrize(("ends", "expected"), [(False, 2), (True, 1)])
@pytest.mark.learns
def test_the_critic_learns_the_true_value(ends, expected):
    settings = {"gamma": 0.5, "normalize_reward": False, "env.max_steps_in_episode": 1}
    agent = tiny(Blind(ends=ends), learning_rate=0.03, **settings)
    assert value_of(agent, agent.fit(KEY, 3000), [1.0]) == pytest.approx(expected, abs=0.05)


# An algorithm, then curiosity, a GRU, continuous actions and a convolution. Tracing is quick.
CASES = [("ppo", True, *flags) for flags in itertools.product([False, True], repeat=3)]
LEARNED = [
    ("ppo", True, True, True, True),
    ("a2c", True, False, True, False),
    ("a3c", True, True, False, False),
]


def combination(algo, curiosity, recurrent, continuous, conv):
    encoder = Conv((2,), hidden=(8,)) if conv else None
    settings = {"num_envs": 16, "learning_rate": 0.01}
    return tiny(Screen(continuous), algo, curiosity, recurrent, encoder=encoder, **settings)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_combination_keeps_its_state_s_types(case):
    agent = combination(*case)
    state = jax.eval_shape(agent.init, KEY)
    assert jax.eval_shape(agent.step, state)[0] == state


@pytest.mark.parametrize("case", LEARNED, ids=str)
@pytest.mark.learns
def test_combinations_learn(case):
    agent = combination(*case)
    best = 0 if agent.env.continuous else 3  # untrained, they score −0.75 and about 1.5
    assert agent.evaluate(agent.fit(KEY, 2e4), KEY, 8).mean() > best - 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "nearest is 'learning_rate'"),
        ({"clip": 0.1}, "nearest is 'ppo.clip'"),
        ({"gamma": 1.5}, "gamma must be from 0 to 1"),
        ({"gamma": float("nan")}, "gamma must be a finite number"),
        ({"lam": {"min": 0}}, "lam must be a plain value"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"stale": "maybe"}, "stale must be true or false"),
        ({"network.encoder.activation": "rleu"}, "nearest is 'relu'"),
        ({"minibatches": 7}, "must divide 16 .* minibatches=8"),
        ({"minibatches": 8, "stale": True}, "must divide 4 .* minibatches=4"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        tiny().set(settings).init(KEY)


def test_two_stages_cannot_share_a_name():
    with pytest.raises(InputError, match="'ppo' is taken"):
        plus(tiny(), PPO()).init(KEY)


def test_set_reaches_every_part_and_changes_nothing_else():
    agent = jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1"), curiosity=True)
    values = {"lam": 0.5, "icm.beta": 0.9, "env.gravity": 3.0, "network.encoder.hidden": (5, 6)}
    changed = agent.set(values)
    assert (changed.stages[1].beta, changed.env_params.gravity) == (0.9, 3)
    assert changed.settings() == agent.settings() | values


def test_importing_leaves_the_devices_to_be_chosen():
    script = """
import sys, jax, jaxrl.__main__
from jaxrl import *
from jaxrl.experiments import generic, saved, sweep
assert "jaxrl.core.loop" in sys.modules
jax.config.update("jax_num_cpu_devices", 3)
print(jax.device_count(), "gymnax" in sys.modules)
"""
    assert finish(python("-c", script))[0].split() == ["3", "False"]
