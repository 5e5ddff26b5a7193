"""With JAX in 64 bits, the loop keeps its types, and trains."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.networks import Conv
from toys import KEY, Screen, tiny

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def wide():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


AGENTS = {
    "continuous": lambda: tiny("Pendulum-v1", "ppo", True),
    "gru": lambda: tiny("CartPole-v1", "ppo", "rnd", True),
    "mingru": lambda: tiny("Pendulum-v1", "a2c", False, True, **{"network.cell": "mingru"}),
    "conv": lambda: tiny(Screen(), "a3c", True, encoder=Conv((2,), hidden=(4,))),
    "bfloat16": lambda: tiny("CartPole-v1", **{"network.dtype": "bfloat16"}),
    "microgrid": lambda: tiny("Microgrid", "a3c++"),
    "pulse": lambda: tiny("Pulse", "ppo", False, True),
    "maze": lambda: tiny("Maze", "ppo", True),
    "host": lambda: tiny("gymnasium:Pendulum-v1"),
}


@pytest.mark.parametrize("name", AGENTS)
def test_every_part_keeps_its_types(name):
    agent = AGENTS[name]()
    state = jax.eval_shape(agent.init, KEY)
    assert jax.eval_shape(agent.step, state)[0] == state
    assert jax.eval_shape(agent.evaluate, state, KEY).shape == (128,)


def test_an_agent_trains_sweeps_and_is_saved(tmp_path):
    agent = tiny("Pendulum-v1", "ppo", True, True)
    agent.save(tmp_path, state := agent.fit(jax.random.fold_in(KEY, 0), 64))
    assert np.isfinite(agent.evaluate(agent.load(tmp_path), KEY, 2)).all()
    swept = agent.sweep(KEY, 64)[0][1]
    assert isinstance(swept, jaxrl.State) and swept.updates == state.updates == 4
