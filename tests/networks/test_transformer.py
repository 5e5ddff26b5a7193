import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.core import bootstrap
from jaxrl.networks.transformer import Transformer
from toys import KEY, Counter, Recall, tiny

CELL = {"network.cell": "transformer"}


def made(window, layers, steps):
    cell, draw = Transformer(8, window, layers, 2), np.random.default_rng(window)
    carry, x = jnp.zeros((3, *cell.carry_shape)), jnp.float32(draw.normal(size=(steps, 3, 5)))
    first = jnp.asarray(draw.random((steps, 3)) < [0, 0.1, 0.4])
    params = cell.init(KEY, carry, x, first)
    params = jax.tree.map(lambda w: w + 0.3 * jnp.float32(draw.normal(size=w.shape)), params)
    return jax.jit(lambda *given: cell.apply(params, *given)), carry, x, first


@pytest.mark.parametrize(("window", "layers", "piece"), [(4, 2, 1), (20, 1, 1), (5, 3, 4)])
def test_stepping_equals_the_whole_sequence(window, layers, piece):
    apply, carry, x, first = made(window, layers, 12)
    whole, last = apply(carry, x, first)
    for t in range(0, 12, piece):
        found, carry = apply(carry, x[t : t + piece], first[t : t + piece])
        np.testing.assert_allclose(found, whole[t : t + piece], atol=1e-5)
    np.testing.assert_allclose(carry, last, atol=1e-5)


def test_a_step_depends_on_just_its_window_in_its_own_episode():
    apply, carry, x, first = made(4, 1, 12)
    slopes = jax.jacobian(lambda x: apply(carry, x, first)[0].sum(-1))(x)
    now, then = np.ogrid[:12, :12]
    for column, episode in enumerate(first.cumsum(0).T):
        expected = (then <= now) & (now - then <= 4) & (episode[now] == episode[then])
        np.testing.assert_array_equal(slopes[:, column, :, column].any(-1), expected)


def test_a_time_limit_is_valued_with_the_memory_of_its_episode():
    agent = tiny(Counter(), "ppo", False, True, num_steps=8, stagger=False, **CELL)
    state = agent.init(KEY)
    (envs, batch), model = agent.collect(state), agent.model(state)
    assert batch.carry[0].shape == (1, 4, 1, 64, 5) and batch.truncated[:-1].sum() == 8
    episode = jnp.arange(4.0).reshape(4, 1, 1)  # its observations, and the final one
    expected = model(agent.initial_carry(1), episode, episode[..., 0] == 0)[1].value[1:, 0]
    found = bootstrap.values(model, batch, envs.carry, 4)[1] - model.value_level
    np.testing.assert_allclose(found[:, 0], np.tile(expected, 3)[:8], atol=1e-5)


@pytest.mark.slow
def test_no_carry_is_stored_for_each_step():
    agent = tiny(Counter(), "ppo", False, True, num_envs=16, num_steps=64, minibatches=16)
    agent = agent.set(CELL | {"network.gru": 32, "network.window": 256, "network.heads": 1})
    state = jax.eval_shape(agent.init, KEY)
    used = jax.jit(agent.step).lower(state).compile().memory_analysis().temp_size_in_bytes
    assert used < 64 * sum(4 * x.size for x in state.envs.carry) / 4


@pytest.mark.slow
@pytest.mark.learns
def test_it_recalls_a_sign_over_64_steps():
    agent = jaxrl.make_agent(env := Recall(), env.default_params, recurrent=True)
    small = {"network.gru": 32, "network.shared": True, "network.encoder.hidden": 32}
    agent = agent.set(CELL | small | {"num_envs": 64})
    assert agent.evaluate(agent.fit(KEY, 300_000), KEY).mean() > 0.9  # a guess gets 0.25
