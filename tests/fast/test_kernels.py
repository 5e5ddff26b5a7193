"""Each Triton kernel against the plain path: on a GPU, or else in Triton's interpreter."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.core.updater import OptimizerStep
from jaxrl.fast import kernels, packing, recurrence
from jaxrl.networks import MLP, Conv
from jaxrl.updaters import fused, optimizers
from toys import KEY, Screen, Target, assert_trees_close, finish, python, tiny

if jax.default_backend() != "gpu":
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads as it defines a kernel
pytest.importorskip("triton")
from jaxrl.fast.kernels import adam, conv, dense, gru, launch

os.environ.pop("TRITON_INTERPRET", None)
FUSED = {"network.kernels": "fused"}
ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu, "elu": jax.nn.elu, "silu": jax.nn.silu}


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The kernels that have been traced. Blocks are few and small, so that each loop turns."""
    if jax.default_backend() != "gpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert kernels.installed()
    names = set()

    def noting(kernel, *arguments, **options):
        names.add(kernel.fn.__name__)
        return launch.launch(kernel, *arguments, **options)

    for module in (adam, conv, dense, gru):
        monkeypatch.setattr(module, "launch", noting)
    monkeypatch.setattr(dense, "BLOCKS", 4)
    monkeypatch.setattr(conv, "BLOCKS", 16)
    monkeypatch.setattr(adam, "BLOCK", 256)
    with jax.default_matmul_precision("highest"):
        yield names


def normal(seed):
    generator = np.random.default_rng(seed)
    return lambda *shape: jnp.float32(generator.normal(size=shape))


def with_gradient(function):
    def both(*given):
        y, back = jax.vjp(function, *given)
        return y, back(jnp.cos(y))

    return both


def towers(draw, sizes, heads):
    def layer(inputs, outputs):
        return {"bias": 0.3 * draw(outputs), "kernel": draw(inputs, outputs) / inputs**0.5}

    torsos = [list(map(layer, sizes, sizes[1:])) for _ in heads or [None]]
    return torsos, [layer(sizes[-1], outputs) for outputs in heads]


def by_rows(activate, weights, x):
    """The towers written out, with samples as rows."""
    found = []
    for i, torso in enumerate(weights[0]):
        y = x.T
        for layer in torso:
            y = activate(y @ layer["kernel"] + layer["bias"])
        found += [y @ own["kernel"] + own["bias"] for own in weights[1][i : i + 1]] or [y]
    return jnp.hstack(found).T


@pytest.mark.parametrize(
    ("activation", "sizes", "heads", "samples"),
    [
        ("tanh", (4, 64, 64), (2, 1), 256),
        ("relu", (5, 33, 20), (17, 1), 301),
        ("elu", (1, 3), (), 1),
        ("silu", (70, 9, 18, 7), (3,), 65),
    ],
)
def test_an_mlp_and_its_gradient(activation, sizes, heads, samples, launched):
    draw, activate = normal(samples), ACTIVATIONS[activation]
    given = towers(draw, sizes, heads), draw(sizes[0], samples)
    found = jax.jit(with_gradient(lambda w, x: dense.mlps(*w, activation, activate, x)))(*given)
    expected = jax.jit(with_gradient(lambda w, x: by_rows(activate, w, x)))(*given)
    assert_trees_close(found, expected, 1e-4)
    assert launched == {"mlp_forward", "mlp_backward"}


def test_an_mlp_is_mapped_over_weights_and_inputs_and_has_a_second_derivative():
    draw = normal(0)
    weights = jax.tree.map(lambda *x: jnp.stack(x), *(towers(draw, (3, 5), (2, 1)) for _ in "abc"))

    def penalty(function):
        def one(w, x):
            return (jax.grad(lambda x: jnp.sin(function(w, x)).sum())(x) ** 2).sum()

        return jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(one), (None, 0)), (0, None)))

    x = draw(2, 3, 7)
    found = penalty(lambda w, x: dense.mlps(*w, "tanh", jnp.tanh, x))(weights, x)
    assert_trees_close(found, penalty(lambda w, x: by_rows(jnp.tanh, w, x))(weights, x), 1e-4)

    def gradients(function):
        each = jax.vmap(with_gradient(function), (None, 0))
        return jax.jit(jax.vmap(each, (0, None)))(weights, x)

    found = gradients(lambda w, x: dense.mlps(*w, "tanh", jnp.tanh, x))
    assert_trees_close(found, gradients(lambda w, x: by_rows(jnp.tanh, w, x)), 1e-4)


@pytest.mark.parametrize(
    ("activation", "shape", "side", "filters", "outputs", "count"),
    [
        ("relu", (150, 2, 3, 4), 3, 16, 64, 2),
        ("silu", (1, 3, 2, 1), 2, 3, 5, 1),
        ("tanh", (65, 1, 4, 5), 5, 17, 20, 1),
    ],
)
def test_a_convolution_and_its_gradient(activation, shape, side, filters, outputs, count, launched):
    draw, activate = normal(side), ACTIVATIONS[activation]

    def tower():
        kernel, rows = draw(2, side, side, shape[3], filters) / side, shape[1] * shape[2] * filters
        return {"bias": draw(2, filters), "kernel": kernel}, draw(2, rows, outputs) / rows**0.5

    def by_xla(weights, x):
        layouts, found = ("NHWC", "HWIO", "NHWC"), []
        for own, after in weights:
            y = jax.lax.conv_general_dilated(x, own["kernel"], (1, 1), "SAME", None, None, layouts)
            found.append(activate(y + own["bias"]).reshape(len(x), -1) @ after)
        return jnp.hstack(found).T

    given = [tower() for _ in range(count)], draw(2, *shape)
    found, expected = (
        jax.jit(jax.vmap(with_gradient(function)))(*given)
        for function in (lambda w, x: conv.products(w, activation, activate, x), by_xla)
    )
    assert_trees_close(found, expected, 1e-4)
    assert launched == {"conv_forward", "conv_backward"}


@pytest.mark.parametrize(("steps", "envs", "width"), [(1, 1, 1), (5, 19, 21), (3, 32, 64)])
def test_a_grus_sequence_and_its_gradient(steps, envs, width):
    draw = normal(width)
    given = draw(2, width, 3 * width) / width**0.5, draw(2, envs, width)
    given += (draw(2, steps, envs, 3 * width),)
    first = draw(steps, envs) > 0.7
    found, expected = (
        jax.jit(jax.vmap(with_gradient(function)))(*given)
        for function in (
            lambda *x: gru.recur(*x, first),
            lambda w, *x: recurrence.states(w, None, *x, first),
        )
    )
    assert_trees_close(found, expected, 1e-4)


@pytest.mark.parametrize(("size", "max_norm"), [(1, None), (777, 0.5), (512, 100.0), (3, 0.0)])
def test_clipping_with_adam_is_optaxs(size, max_norm, launched):
    draw, rates = normal(size), jnp.array([0.1, 0.003])
    params, grads = packing.pack(draw(size)), draw(4, size).at[1].set(0)

    def descend(kind, rate):
        def step(state, grad):
            return kind(optimizers.adam, rate, max_norm)(packing.pack(grad), *state[::-1]), None

        return jax.lax.scan(step, (params, optax.adam(1.0).init(params)), grads)[0]

    found, expected = (
        jax.jit(jax.vmap(lambda rate, kind=kind: descend(kind, rate)))(rates)
        for kind in (fused._Adam, OptimizerStep)
    )
    assert_trees_close(found, expected, 2e-5)
    assert launched == {"adam_step"}


class Own(jaxrl.networks.ActorCritic):
    def distribution(self, features):
        return super().distribution(2 * features)


MLPS, GRUS = {"mlp_forward", "mlp_backward"}, {"gru_forward", "gru_backward"}
CONVS = {"conv_forward", "conv_backward"}
AGENTS = {
    "ppo": (lambda: tiny("CartPole-v1"), MLPS),
    "shared": (lambda: tiny(Target(continuous=True)).set({"network.shared": True}), MLPS),
    "recurrent": (lambda: tiny("CartPole-v1", "a3c", False, True), MLPS | GRUS),
    "dqn": (lambda: tiny(Target(), "dqn", **{"buffer.size": 64, "buffer.warmup": 0.0}), MLPS),
    "own head": (lambda: tiny(Target()).replace(network=Own(2, encoder=MLP((8,)))), MLPS),
    "pictures": (lambda: tiny(Screen(), encoder=Conv((2,), hidden=(8,))), MLPS | CONVS),
    "strided": (lambda: tiny(Screen(), encoder=Conv((2,), stride=2, hidden=(8,))), MLPS),
    "layer norm": (lambda: tiny(Target(), encoder=MLP((8,), norm="layer")), set()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_trains_as_on_the_plain_path(name, launched):
    make, expected = AGENTS[name]
    agent = make()
    state = agent.init(KEY)
    assert_trees_close(agent.set(FUSED).train(state, 2), agent.train(state, 2), 1e-4)
    assert launched == expected | {"adam_step"}


def test_an_export_holds_no_kernel_and_an_agent_plays_without_triton(launched, monkeypatch):
    from jaxrl.experiments.generic.exporting import as_jax

    plain = tiny(Target())
    agent, state, obs = plain.set(FUSED), plain.init(KEY), jnp.arange(3.0)[:, None]
    expected = plain.policy(state)(KEY, (), obs, jnp.ones(3, bool))[1]
    policy = jax.export.deserialize(bytearray(as_jax(agent, state)[0]))
    np.testing.assert_array_equal(policy.call(obs), expected)
    monkeypatch.setattr(kernels, "installed", lambda: False)
    assert_trees_close(agent.evaluate(state, KEY, 2), plain.evaluate(state, KEY, 2))
    assert not launched
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(jaxrl.InputError, match="needs Triton"):
        agent.check(steps=100)


SEVERAL = """
import jax, jaxrl
from jaxrl.fast.kernels import dense
from toys import KEY, assert_trees_close, tiny

shapes, launch = set(), dense.launch
dense.launch = lambda *x, **y: shapes.add(x[2][1].shape) or launch(*x, **y)
plain = tiny("CartPole-v1", "ppo", False, True, num_envs=8)
fused = plain.set({"network.kernels": "fused"})
expected = plain.fit(KEY, 32, devices=jax.devices()[:1]).params
assert_trees_close(fused.fit(KEY, 32).params, expected, 1e-4)
assert (2, 4, 8) in shapes, shapes  # each device has half of a minibatch

expected, found = ([y.params for _, y in x.sweep(KEY, 32, 4, slots=4)] for x in (plain, fused))
assert_trees_close(found, expected, 1e-4)
"""


@pytest.mark.slow
def test_two_devices_share_the_kernels_work_in_a_run_and_in_a_sweep(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    finish(python("-c", SEVERAL, devices=2))
