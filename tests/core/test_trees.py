"""Observations that are trees, masks, actions of several choices, and numbers from `info`."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import jaxrl
from jaxrl import Agent, InputError
from jaxrl.distributions import Categorical, MultiCategorical
from jaxrl.spaces import MultiBinary, MultiDiscrete
from toys import KEY, Counter, assert_trees_close, tiny


@dataclasses.dataclass(frozen=True)
class Gates(Counter):
    """Of four actions, the one that the clock names is illegal, and pays most. The next pays 1."""

    def action_space(self, params):
        return spaces.Discrete(4)

    def observation_space(self, params):
        tiles = MultiDiscrete(np.full((2, 2), 100))
        return spaces.Dict({"clock": spaces.Discrete(4), "map": spaces.Dict({"tiles": tiles})})

    def show(self, time):
        return {
            "action_mask": (jnp.arange(4) != time).astype(jnp.int8),
            "clock": time,
            "map": {"tiles": jnp.full((2, 2), 90 + time), "height": 1000.0 + time},
        }

    def step_env(self, key, state, action, params):
        *found, _ = super().step_env(key, state, action, params)
        return *found, {"success": action == state.time + 1, "trail": jnp.zeros(2)}

    def reward(self, time, action, params):
        return 5.0 * (action == time - 1) + (action == time)


@dataclasses.dataclass(frozen=True)
class Dials(Counter):
    """Pays for each of its choices that is as wanted."""

    binary: bool = False

    def action_space(self, params):
        return MultiBinary(3) if self.binary else MultiDiscrete([2, 4, 3], start=[0, 10, -1])

    def reward(self, time, action, params):
        return (action == jnp.array([1, 0, 1] if self.binary else [1, 13, -1])).sum() * 1.0


class Stubborn(jaxrl.Stage):
    """Knows nothing of masks."""

    def act(self, ctx, dist, action):
        return jnp.zeros_like(action)


def test_numbers_are_standardized_and_codes_and_masks_are_not():
    agent = tiny(Gates(), num_steps=3)
    state, _ = jax.jit(agent.step)(agent.init(KEY))
    times = jnp.arange(3)[None]
    seen = agent.model(state).inputs(jax.vmap(jax.vmap(agent.env.show))(times))
    np.testing.assert_array_equal(seen["clock"], times)
    np.testing.assert_array_equal(seen["map"]["tiles"][..., 0, 0], 90 + times)
    np.testing.assert_array_equal(seen["action_mask"][0], ~np.eye(3, 4, dtype=bool))
    np.testing.assert_allclose(seen["map"]["height"][0], [-(1.5**0.5), 0, 1.5**0.5], atol=1e-2)
    tables = [x for x in jax.tree.leaves(state.params["policy"]) if x.shape == (100, 16)]
    assert len(tables) == 2  # the actor's and the critic's


def test_a_masked_distribution_is_the_softmax_of_what_is_legal():
    random = np.random.default_rng(0)
    for size in (3, 20):
        logits, mask = random.normal(size=(50, size)), random.random((50, size)) < 0.5
        mask[0] = False  # which is ignored
        weights = np.exp(logits) * (mask | ~mask.any(1, keepdims=True))
        chances = weights / weights.sum(1, keepdims=True)
        dist = Categorical(jnp.asarray(logits)).masked(mask)
        drawn = dist.sample(KEY)
        np.testing.assert_allclose(np.exp(dist.log_prob(drawn)), chances[range(50), drawn], 1e-5)
        entropy = -(chances * np.log(np.where(chances > 0, chances, 1))).sum(1)
        np.testing.assert_allclose(dist.entropy(), entropy, atol=1e-5)
        np.testing.assert_array_equal(dist.mode(), chances.argmax(1))
        slope = jax.grad(lambda x, m=mask: Categorical(x).masked(m).entropy().sum())(logits)
        assert np.isfinite(slope).all()
        assert not slope[chances == 0].any()


def test_several_choices_are_the_product_of_their_softmaxes():
    sizes, logits = (2, 4, 3), np.random.default_rng(0).normal(size=9)
    parts = [np.exp(x) / np.exp(x).sum() for x in np.split(logits, [2, 6])]
    every = np.array(list(itertools.product(*map(range, sizes))))
    chances = np.einsum("i,j,k", *parts).ravel()
    dist = MultiCategorical.of(jnp.tile(logits, (len(every), 1)), sizes)
    np.testing.assert_allclose(np.exp(dist.log_prob(every)), chances, 1e-5)
    np.testing.assert_allclose(dist.entropy(), -chances @ np.log(chances), 1e-5)
    drawn = MultiCategorical.of(jnp.tile(logits, (20_000, 1)), sizes).sample(KEY)
    counts = np.bincount(np.ravel_multi_index(np.asarray(drawn).T, sizes), minlength=len(every))
    np.testing.assert_allclose(counts / 20_000, chances, atol=0.01)


@pytest.mark.parametrize("stage", [jaxrl.PPO(), jaxrl.EpsilonArgmax(1.0, 0.0), Stubborn()])
def test_no_stage_plays_an_illegal_action(stage):
    agent = tiny(Gates(), num_envs=64).replace(stages=(stage,))
    _, batch = jax.jit(Agent.collect)(agent, tiny(Gates(), num_envs=64).init(KEY))
    assert (batch.action != batch.obs["clock"]).all()
    assert len(np.unique(batch.action[0])) == 3


@pytest.mark.slow
def test_a_tree_is_learned_with_every_kind_of_stage_and_is_stored(tmp_path):
    agent = tiny(Gates(), "ppo", "icm", True, num_envs=16, learning_rate=0.03)
    agent = agent.replace(stages=(*agent.stages, jaxrl.RND(), jaxrl.Replay()))
    rows = []
    state = agent.fit(KEY, 4000, log=rows.append)
    played = agent.play(state, KEY, 8)
    assert played.keys() == {"return", "success"}
    np.testing.assert_array_equal(played["return"], 3)  # an illegal action would pay 5
    assert rows[0]["info.success"] < 0.7 < rows[-1]["info.success"]
    agent.save(tmp_path, state)
    assert_trees_close(agent.load(tmp_path), state)


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True])
def test_several_choices_are_learned(binary):
    agent = tiny(Dials(binary=binary), "ppo", not binary, num_envs=16, learning_rate=0.03)
    np.testing.assert_array_equal(agent.evaluate(agent.fit(KEY, 3000), KEY, 2), 9)


def test_an_episode_metric_is_the_sum_over_last_steps():
    agent = tiny(Gates(), num_envs=64, num_steps=7)
    state = agent.init(KEY)
    batch, metrics = jax.jit(lambda x: (agent.collect(x)[1], agent.step(x)[1]))(state)
    assert metrics["episodes"] == 128
    assert metrics["info_sum.success"] == (batch.action[2::3] == 3).sum() > 0
    with pytest.raises(InputError, match=r"names 'trail', and info's numbers are: .*success"):
        jax.eval_shape(agent.set({"episode_metrics": ("trail",)}).init, KEY)
