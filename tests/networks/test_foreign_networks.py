"""Modules of Flax NNX and Equinox, and normalization layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxrl import InputError
from jaxrl.distributions import Categorical
from jaxrl.networks import MLP, NNX, Equinox, Output
from toys import KEY, Target, assert_trees_close, tiny


class Torso(nnx.Module):
    def __init__(self, rngs):
        self.layer, self.norm = nnx.Linear(1, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, obs):
        return self.dropout(nnx.tanh(self.norm(self.layer(obs))))


class Whole(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(1, 3, rngs=rngs)

    def __call__(self, carry, obs, first):
        x = self.layer(obs)
        return (), Output(Categorical(x[..., :2]), x[..., 2], x)


def equinox_torso(key):
    eqx = pytest.importorskip("equinox")

    class Torso(eqx.Module):
        layer: eqx.nn.Linear
        norm: eqx.nn.BatchNorm

        def __call__(self, obs, state):
            x, state = self.norm(self.layer(obs), state)
            return jnp.tanh(x), state

    return Torso(eqx.nn.Linear(1, 8, key=key), eqx.nn.BatchNorm(8, "batch", mode="batch"))


def equinox_whole(key):
    eqx = pytest.importorskip("equinox")

    class Whole(eqx.Module):
        weights: jax.Array

        def __call__(self, carry, obs, first):
            x = obs * self.weights[0] + self.weights[1]
            return (), Output(Categorical(x[..., :2]), x[..., 2], x)

    return Whole(0.01 * jax.random.normal(key, (2, 3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "module", "has_statistics"),
    [
        ("encoder", NNX(Torso), True),
        ("network", NNX(Whole), False),
        ("encoder", Equinox(equinox_torso), True),
        ("network", Equinox(equinox_whole), False),
    ],
)
def test_a_foreign_module_learns_and_is_stored(part, module, has_statistics, tmp_path):
    agent = tiny(Target(), encoder=module, num_envs=16, learning_rate=0.05)
    agent = agent.replace(network=module) if part == "network" else agent
    first = agent.init(KEY)
    before = jax.device_get(first.params["policy"])
    state, metrics = agent.train(first, 30)
    assert metrics["return_sum"][-5:].sum() > 2.8 * metrics["episodes"][-5:].sum()
    assert ("batch_stats" in before) == has_statistics
    moved = jax.tree.map(lambda a, b: (a != b).any(), before, state.params["policy"])
    assert all(any(jax.tree.leaves(x)) for x in moved.values())
    agent.save(tmp_path, state)
    assert_trees_close(agent.load(tmp_path).params, state.params)


def test_a_module_that_is_made_already_acts_with_its_own_weights():
    module = Whole(nnx.Rngs(3))
    agent = tiny(Target(), normalize_obs=False).replace(network=module)
    obs, first = jnp.array([[0.5], [-2.0]]), jnp.ones(2, bool)
    *_, value = agent.policy(agent.init(KEY))(KEY, (), obs, first)
    np.testing.assert_allclose(value, module.layer(obs)[:, 2], 1e-6)
    with pytest.raises(InputError, match=r"NNX\(make\) or Equinox\(make\)"):
        agent.replace(network=Whole)


def test_batch_statistics_follow_the_minibatches_and_no_optimiser():
    settings = {"normalize_obs": False, "learning_rate": 0.0, "epochs": 3, "minibatches": 1}
    agent = tiny(Target(), encoder=MLP((8,), norm="batch"), **settings)
    state = agent.init(KEY)
    batch, new = jax.jit(lambda x: (agent.collect(x)[1], agent.step(x)[0]))(state)
    for tower in ("actor", "critic"):
        layer = state.params["policy"]["params"][tower]["Dense_0"]
        x = np.reshape(batch.obs, (-1, 1)) @ layer["kernel"] + layer["bias"]
        found = new.params["policy"]["batch_stats"][tower]["BatchNorm_0"]
        np.testing.assert_allclose(found["mean"], (1 - 0.9**3) * x.mean(0), atol=1e-5)
        np.testing.assert_allclose(found["var"], 0.9**3 + (1 - 0.9**3) * x.var(0), atol=1e-5)


def test_layer_norm_is_over_each_observations_features():
    encoder, obs = MLP((5,), norm="layer"), jax.random.normal(KEY, (2, 3, 4))
    variables = encoder.init(KEY, obs)
    layer = variables["params"]["Dense_0"]
    x = np.asarray(obs @ layer["kernel"] + layer["bias"])
    expected = np.tanh((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True))
    np.testing.assert_allclose(encoder.apply(variables, obs), expected, atol=1e-4)
