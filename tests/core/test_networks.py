import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxrl.networks import MLP, Conv
from jaxrl.recurrence import recur
from toys import KEY


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (4, 3), (1, 1)])
def test_the_convolution_by_patches_is_flaxs_own(kernel, stride):
    pictures = jax.random.normal(KEY, (2, 3, 7, 10, 2))
    encoder = Conv((5,), kernel, stride, hidden=())
    params = encoder.init(KEY, pictures)
    theirs = nn.Conv(5, (kernel, kernel), stride).apply(
        {"params": params["params"]["Conv_0"]}, pictures
    )
    expected = nn.relu(theirs).reshape(2, 3, -1)
    np.testing.assert_allclose(encoder.apply(params, pictures), expected, atol=1e-5)


def test_the_mlp_keeps_each_step_in_its_place():
    obs, encoder = np.arange(24).reshape(2, 3, 2, 2) / 24, MLP((5,))
    params = encoder.init(KEY, obs)
    layer = params["params"]["Dense_0"]
    expected = np.tanh(obs.reshape(2, 3, 4) @ layer["kernel"] + layer["bias"])
    np.testing.assert_allclose(encoder.apply(params, obs), expected, atol=1e-5)


def test_the_grus_written_gradient_is_that_of_a_plain_loop():
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in [(4, 12), (12,), (2, 4), (3, 2, 12)]]
    first = np.array([[False, True], [False, False], [True, False]])

    def loop(weights, bias, state, driven, first):
        states = []
        for x, restart in zip(driven, first, strict=True):
            state = state * ~restart[:, None]
            h = state @ weights + bias
            reset, keep = jnp.split(jax.nn.sigmoid(x + h)[:, :8], 2, axis=1)
            state = keep * state + (1 - keep) * jnp.tanh(x[:, 8:] + reset * h[:, 8:])
            states.append(state)
        return jnp.stack(states)

    def outcome(function):
        total = jax.value_and_grad(lambda arrays: jnp.sin(function(*arrays, first)).sum())
        return jax.flatten_util.ravel_pytree(jax.jit(total)(arrays))[0]

    np.testing.assert_allclose(outcome(recur), outcome(loop), atol=1e-5)
