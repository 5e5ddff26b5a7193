"""Settings that follow from others, and the kinds of value that a user's module may hold."""

import json
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Literal

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxrl import InputError, envs, make_agent, settings
from jaxrl.experiments import saved
from toys import KEY, tiny

HEAVY = {"env.masscart": 50.0, "env.masspole": 0.5, "env.length": 1.0}


def derived(params):
    return [params.total_mass, params.polemass_length]


def test_a_heavy_cart_moves_as_gymnasiums_does():
    env, params = envs.make("CartPole-v1", masscart=50, masspole=0.5, length=1)
    obs, state = env.reset(KEY, params)
    own = gymnasium.make("CartPole-v1").unwrapped
    vars(own).update(masscart=50, masspole=0.5, length=1, total_mass=50.5, polemass_length=0.5)
    own.state = np.array(obs)
    np.testing.assert_allclose(env.step(KEY, state, 1, params)[0], own.step(1)[0], atol=1e-6)


def test_derived_fields_follow_until_they_are_given_a_number():
    agent = make_agent(*gymnax.make("CartPole-v1"))
    assert derived(agent.set(HEAVY).env_params) == [50.5, 0.5]
    assert derived(agent.set(agent.settings() | HEAVY).env_params) == [50.5, 0.5]
    pinned = agent.set({"env.polemass_length": 0.05})
    for kept in (pinned, agent.set(pinned.settings())):
        assert derived(kept.set(HEAVY).env_params) == [50.5, 0.05]
    assert derived(pinned.set(HEAVY).set({"env.polemass_length": None}).env_params) == [50.5, 0.5]


def test_an_authors_own_number_is_recorded_and_kept():
    env, params = envs.make("CartPole-v1")
    agent = make_agent(env, params.replace(total_mass=3.0)).set({"env.length": 1})
    assert derived(agent.set(agent.settings()).env_params) == [3, 0.1]


@pytest.mark.parametrize(("pins", "mass"), [({}, 2.1), ({"env.total_mass": 1.1}, 1.1)])
def test_they_follow_a_schedule(pins, mass):
    agent = tiny("CartPole-v1", **pins).set({"env.masscart": "1:3", "env.length": "1:2"})

    @jax.jit
    def halfway(agent):
        state = SimpleNamespace(updates=jnp.int32(1), horizon=2)
        return derived(agent.at(state).env_params)

    np.testing.assert_allclose(halfway(agent), [mass, 0.15], rtol=1e-6)


@pytest.mark.slow
def test_they_follow_in_a_sweep_and_when_its_run_is_changed(cli):
    small = "--num-envs 2 --set num_steps=1 --set minibatches=1 --set network.encoder.hidden=2"
    cli("sweep CartPole-v1 --grid env.masscart=1,50 --seeds 1 --steps 2 --out run", small)
    agent, state = saved.load("run", 1, {"env.length": 1})
    assert derived(agent.env_params) == [50.1, 0.1]
    # A cart starts at up to 0.05 m/s, and one push of 10 N for 0.02 s adds 0.2 / its mass.
    assert (
        abs(state.envs.obs[:, 1]).max() < 0.06 < abs(saved.load("run", 0)[1].envs.obs[:, 1]).min()
    )


def test_a_parameter_that_gymnax_never_reads_is_refused():
    agent = make_agent(*envs.make("Acrobot-v1", link_length_2=1))
    for value in (2, "1:2"):
        with pytest.raises(InputError, match=r"never reads env\.link_length_2"):
            agent.set({"env.link_length_2": value})


class Block(nn.Module):
    bare: tuple = ("gelu", True)
    typed: tuple[str, bool] = ("gelu", True)
    layers: Any = ((64, 0.5, "relu"), (8, 0.0, None))
    either: str | bool = True
    kernel: int | Sequence[int] = (3, 3)
    sizes: tuple[int, ...] | None = (4,)
    norm: Literal["layer"] | None = None
    mislabelled: int = (3, 3)


def test_a_modules_fields_may_mix_kinds():
    settings.check(block := Block())
    assert settings.write(block, json.loads(json.dumps(settings.read(block)))) == block
    given = {"bare": ["relu", False], "either": "auto", "kernel": 5, "sizes": [8, 2]}
    assert settings.write(block, given) == Block(
        ("relu", False), either="auto", kernel=5, sizes=(8, 2)
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bare": ["relu", "yes"]}, "true or false"),
        ({"typed": [3, True]}, "text"),
        ({"sizes": [8, 0.5]}, "a whole number"),
        ({"norm": "batch"}, "nearest is 'layer'"),
    ],
)
def test_each_item_keeps_its_own_kind(given, message):
    with pytest.raises(InputError, match=message):
        settings.write(Block(), given)
