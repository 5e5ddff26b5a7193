"""Stages that write weights, losses that give memory and priorities, and their examples."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import InputError, Stage
from jaxrl.fast.sum_tree import proportional
from jaxrl.networks import MLP
from toys import KEY, Counter, Recall, Target, Workshop, assert_trees_close, tiny

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
BUFFER = {"buffer.size": 64, "buffer.warmup": 0.0, "buffer.batch_size": 4}
PRIORITIZED = BUFFER | {"buffer.priority": 0.6}


def example(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")


def plus(agent, *stages):
    return agent.replace(stages=(*stages, *agent.stages))


class HalveTheHead(Stage):
    def rewrite(self, ctx, weights, batch):
        own = weights["policy"]["params"]
        new = own | {"policy": jax.tree.map(lambda x: x / 2, own["policy"])}
        restart = dict.fromkeys(own, False) | {"policy": jnp.array([True, False])}
        return {"policy": {"params": new}}, {"policy": {"params": restart}}, {"done": 1.0}


@pytest.mark.parametrize("optimizer", [optax.adam, optax.contrib.muon])
def test_a_stage_writes_weights_and_restarts_only_the_marked_moments(optimizer):
    agent = tiny(Target()).replace(optimizer=optimizer)
    plain, _ = agent.train(agent.init(KEY), 1)
    new, metrics = (agent := plus(agent, HalveTheHead())).train(agent.init(KEY), 1)
    assert metrics["halvethehead.done"] == 1

    def expected(path, x):
        in_head = "['params']['policy']" in jax.tree_util.keystr(path)
        return x.at[..., 0].set(0) if in_head else x

    moments = jax.tree.map_with_path(expected, plain.opt_states["policy"])
    assert_trees_close(new.opt_states["policy"], moments, 1e-6)
    weights = plain.params["policy"]["params"]
    weights["policy"] = jax.tree.map(lambda x: x / 2, weights["policy"])
    assert_trees_close(new.params["policy"]["params"], weights, 1e-6)


def test_restarting_all_weights_restarts_the_count_too():
    class Restart(Stage):
        def rewrite(self, ctx, weights, batch):
            return {}, {"policy": ctx.updates == 1}, {}

    agent = plus(tiny(Target()), Restart())
    state = agent.init(KEY)
    first, _ = agent.train(state, 1)
    assert optax.tree.get(first.opt_states["policy"], "count") == 2
    assert_trees_close(agent.train(first, 1)[0].opt_states["policy"], state.opt_states["policy"])


def test_redo_revives_dead_units_and_leaves_the_outputs():
    stage = example("redo")["ReDo"](threshold=0.0, period=1)
    agent = plus(tiny("CartPole-v1", encoder=MLP((8, 8), "relu")), stage)
    state = agent.init(KEY)
    for tower, layer in [("actor", "Dense_0"), ("actor", "Dense_1"), ("critic", "Dense_1")]:
        own = state.params["policy"]["params"][tower][layer]
        own["bias"] = own["bias"].at[:3].set(-100)
    batch, old = agent.collect(state)[1], state.params["policy"]
    ((_, ctx),) = agent.contexts(state, KEY, "rewrite")
    by_hand = jax.nn.relu(ctx.inputs(batch.obs) @ old["params"]["critic"]["Dense_0"]["kernel"])
    np.testing.assert_allclose(
        ctx.activations(old, batch.obs)["critic/Dense_0"], by_hand, atol=1e-5
    )

    new, _, before = stage.rewrite(ctx, state.params, batch)
    outputs = [ctx.apply(x, batch.obs).replace(features=()) for x in (old, new["policy"])]
    assert_trees_close(*outputs, 1e-6)
    assert stage.rewrite(ctx, new, batch)[2]["dormant"] < 9 / 64 < 9 / 32 <= before["dormant"]


class Counts(Stage):
    def init(self, ctx, batch):
        return (), {"steps": jnp.zeros((), int), "sum": jnp.zeros(())}

    def loss(self, ctx, batch, out):
        return 0.0, {}, {"steps": ctx.memory["steps"] + 1, "sum": ctx.memory["sum"] + ctx.step}


@pytest.mark.parametrize("delay", [1, 2])
def test_a_loss_hands_its_memory_to_the_next_gradient_step(delay):
    agent = plus(tiny(epochs=2, policy_delay=delay), Counts())
    memory = agent.train(agent.init(KEY), 2)[0].memory["counts"]
    assert memory == {"steps": 8, "sum": sum(range(8))}


@pytest.mark.parametrize("size", [1, 31, 33, 2000])
def test_places_are_drawn_in_proportion_to_their_weights(size):
    weights = np.random.default_rng(size).exponential(size=size) ** 3 * (np.arange(size) % 3 != 1)
    chances = weights / weights.sum()
    counts = np.bincount(proportional(KEY, jnp.float32(weights), 100_000), minlength=size)
    assert len(counts) == size and not counts[weights == 0].any()
    assert (abs(counts - 1e5 * chances) < 5 * np.sqrt(1e5 * chances) + 3).all()


class RewardAsPriority(Stage):
    def loss(self, ctx, batch, out):
        return 0.0, {"priority": batch.reward}


class Numbered(Counter):
    def reward(self, time, action, params):
        return time**2 * 1.0


def test_draws_and_importance_weights_follow_the_formula():
    agent = tiny(Numbered(), "dqn", **PRIORITIZED, num_steps=3, policy_delay=2)
    agent = agent.set({"buffer.size": 12, "buffer.batch_size": 2000})
    agent = agent.replace(stages=(RewardAsPriority(), agent.sampler))
    state = agent.init(KEY)
    new, _ = agent.replace(normalize_reward=False).train(state, 1)
    np.testing.assert_allclose(new.buffer["priority"], np.tile([[1, 4, 9]], (4, 1)) ** 0.6, 1e-5)

    # Twice the room, so that the next rollout leaves those steps be, and gets the highest.
    buffer = jax.tree.map(lambda x: jnp.hstack([x, jnp.zeros_like(x)]) if x.ndim else x, new.buffer)
    ((stage, ctx),) = agent.contexts(new.replace(buffer=buffer), KEY, "sample_batch")
    _, sample = stage.sample_batch(ctx, agent.collect(new)[1].replace(cut=None))
    chances = np.tile([1, 4, 9, 9, 9, 9], 4) ** 0.6
    chances, place = chances / chances.sum(), sample.info["place"][0]
    np.testing.assert_allclose(np.bincount(place) / len(place), chances, atol=0.01)
    np.testing.assert_array_equal(sample.reward[0], (place % 3 + 1) ** 2)
    weights = (24 * chances[place]) ** -0.4
    np.testing.assert_allclose(sample.info["importance"][0], weights / weights.max(), 1e-5)


def test_dqn_weighs_its_errors_and_gives_them_as_priorities():
    agent = tiny(Target(), "dqn", **PRIORITIZED).set({"dqn.huber": 1e6})
    state = agent.init(KEY)
    _, batch = agent._sample(state, agent.collect(state)[1], KEY)
    weights = jnp.linspace(0, 1, 8)[None]
    batch = batch.replace(info=batch.info | {"importance": weights})
    ((stage, ctx), *_) = agent.contexts(state, KEY)
    loss, metrics = stage.loss(ctx, batch, ctx.apply(ctx.policy_params, batch.obs))
    np.testing.assert_allclose(loss, (weights * metrics["priority"] ** 2).mean() / 2, 1e-5)


def small(agent):
    return agent.set({"num_envs": 4, "num_steps": 4, "minibatches": 2, "network.encoder.hidden": 8})


METHODS = {
    "redo": lambda: plus(tiny("CartPole-v1"), example("redo")["ReDo"](threshold=0.9, period=2)),
    "priorities": lambda: tiny("CartPole-v1", "dqn", **PRIORITIZED),
    "delayed priorities": lambda: tiny("Pendulum-v1", "td3", **PRIORITIZED),
    "crossq": lambda: small(example("crossq")["make"](*jaxrl.envs.make("Pendulum-v1"))).set(BUFFER),
    "tree": lambda: tiny(Workshop(), "ppo", True),
    "transformer": lambda: tiny(Recall(5), "ppo", False, True, **{"network.cell": "transformer"}),
    "trials": lambda: small(example("meta_bandits")["agent"]),
    "cloning": lambda: tiny().replace(
        stages=(example("cloning")["Cloning"](np.eye(9)[:, :1], np.arange(9) % 2, 4),)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_a_method_resumes_exactly_past_undone_updates_and_sweeps(name, tmp_path):
    agent = METHODS[name]()
    first = agent.init(jax.random.fold_in(KEY, 1), 96)
    whole, _ = agent.train(first, 6, 6)
    agent.save(tmp_path, agent.train(first, 6, 3)[0])
    assert_trees_close(agent.train(agent.load(tmp_path), 6, 6)[0].params, whole.params)
    assert_trees_close(agent.sweep(KEY, 96, seeds=2)[1][1].params, whole.params, 2e-3)
    assert whole.updates == 6 and not whole.stopped


def stage_with(**hooks):
    return type("Mine", (Stage,), hooks)()


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ({"rewrite": lambda _, ctx, w, b: w}, "Mine.rewrite must return 3 values"),
        ({"rewrite": lambda _, ctx, w, b: (w["policy"], {}, {})}, "Mine.rewrite must give its w"),
        ({"rewrite": lambda _, c, w, b: ({"policy": 1.0}, {}, {})}, "Mine.rewrite gives weights"),
        ({"rewrite": lambda _, c, w, b: ({}, {"policy": b.valid}, {})}, "Mine.rewrite gives flags"),
        ({"loss": lambda _, ctx, b, out: (0.0, {}, b.reward)}, "Mine.loss gives memory"),
        ({"loss": lambda _, c, b, out: (0.0, {"priority": 1.0})}, "Mine.loss gives a priority"),
        ({"loss": lambda _, c, b, out: (0.0, {"priority": b.reward})}, "exactly one loss"),
    ],
)
def test_a_wrong_result_is_refused_by_its_methods_name(hooks, cause):
    with pytest.raises(InputError, match=cause):
        plus(tiny(Target(), "dqn", **PRIORITIZED), stage_with(**hooks)).init(KEY)
