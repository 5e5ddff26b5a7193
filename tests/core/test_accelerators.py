"""What can be checked of a GPU or a TPU without one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import products
from jaxrl.envs import bloch, microgrid
from jaxrl.envs.maze import Maze
from jaxrl.experiments.maze import trial
from jaxrl.networks import Conv
from toys import KEY, Screen, assert_trees_close, tiny

AGENTS = {
    "pictures": lambda: tiny(Screen(), "ppo", True, True, encoder=Conv((2,))),
    "microgrid": lambda: tiny("Microgrid", "a3c++"),
    "maze": lambda: trial.make(Maze(), True, {}),
    "pulse": lambda: tiny("Pulse"),
}


def lowered(function, *arguments):
    leaves, tree = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves))))
    return jax.export.export(flat, platforms=("cuda", "tpu"))(*leaves).mlir_module()


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_training_lowers_for_cuda_and_tpu(name):
    agent = AGENTS[name]()
    text = lowered(agent.step, jax.eval_shape(agent.init, KEY))
    assert "callback" not in text
    assert ("stablehlo.convolution" in text) == (name == "pictures")
    assert ("stablehlo.sort" in text) == (name == "microgrid")


def test_the_bloch_products_keep_full_precision_and_take_no_blocks():
    def total(b1_uT):
        return bloch.magnetization(b1_uT, 1e-3, np.linspace(-1e4, 1e4, 4000)).sum()

    text = lowered(jax.grad(total), np.ones((64, 64), np.complex64))
    dots = [line for line in text.splitlines() if "dot_general" in line and " = stablehlo" in line]
    assert dots
    assert all("HIGHEST" in line for line in dots)
    assert "stablehlo.while" not in text


def test_an_accelerator_heats_the_same_houses():
    generator, params = np.random.default_rng(0), microgrid.Microgrid().default_params
    indoor, power = generator.uniform([17, 1], [27, 2], (200, 30, 2)).astype(np.float32).T
    budgets = np.float32(generator.uniform(-5, 60, 200).clip(0))

    def heated(find, indoor, power, budget):
        houses = microgrid.Devices(*[power] * 4, indoor, indoor, power, power)
        return indoor < jnp.clip(find(houses, budget, params), params.min_c, params.max_c)

    both = [
        jax.vmap(lambda *x, find=find: heated(find, *x), (1, 1, 0))(indoor, power, budgets)
        for find in (microgrid._by_halving, microgrid._by_sorting)
    ]
    np.testing.assert_array_equal(*both)


@pytest.mark.parametrize("form", ["project", "_by_rows", "_by_columns"])
@pytest.mark.parametrize("shape", [(3, 9), (9, 2)])
def test_each_form_of_a_product_and_its_derivatives_are_the_plain_ones(form, shape):
    generator = np.random.default_rng(0)
    weights, x = (np.float32(generator.normal(size=s)) for s in (shape, (shape[0], 5)))

    def derivatives(dot):
        gradient = jax.grad(lambda *given: jnp.sin(dot(*given)).sum(), (0, 1))
        return jax.jit(lambda *given: jax.jvp(gradient, given, given))(weights, x)

    found, plain = derivatives(getattr(products, form)), derivatives(lambda w, x: w.T @ x)
    assert_trees_close(found, plain, 1e-2 if _rough() else 1e-5)


def _rough():
    return jax.default_backend() != "cpu"  # an accelerator's default products have fewer bits


@pytest.mark.slow
def test_training_moves_nothing_unasked_reuses_its_memory_and_compiles_once(monkeypatch, caplog):
    agent, given, run = tiny("CartPole-v1"), [], jaxrl.rollout.run
    state, rows, kept = agent.init(KEY), [], []
    monkeypatch.setattr(jaxrl.rollout, "run", lambda *x: given.append(x[3]) or run(*x))
    with jax.transfer_guard("disallow"), jax.log_compiles():
        last = agent.fit(state, 3 * 16, lambda state, _: kept.append(state), log=rows.append)
    assert [row["env_steps"] for row in rows] == [16, 32, 48]
    assert sum("Compiling jit(train)" in line for line in caplog.messages) == 1
    assert [x.envs.obs.is_deleted() for x in given] == [True] * 3
    assert [int(x.updates) for x in (state, *kept, last)] == [0, 0, 1, 2, 3, 3]
