"""A user's common mistakes, each of which must be named before anything compiles."""

import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn

import jaxrl
from jaxrl import InputError
from jaxrl.distributions import Categorical
from jaxrl.networks import Output
from toys import KEY, Counter, tiny


def refused(agent, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(lambda agent: agent.step(agent.init(KEY)), agent)


def branch(self, ctx, batch):
    return ctx.memory, batch, {"late": 1} if ctx.progress > 0.5 else {}


@pytest.mark.parametrize(
    ("hook", "method", "message"),
    [
        ("init", lambda s, c, b: jnp.zeros(3), r"Mine.init must return 2 values, \(params, memory"),
        ("act", lambda s, c, d, a: a[:, None], r"Mine.act gives action as int32\[4, 1\]"),
        ("process", lambda s, c, b: b, "Mine.process must return 3 values"),
        ("process", lambda s, c, b: (b, (), {}), "in that order"),
        ("process", lambda s, c, b: (b.reward.mean(), b, {}), "like init's, absent"),
        ("process", lambda s, c, b: ((), b.replace(reward=b.obs), {}), r"must be \[T, B\]"),
        ("process", branch, "Mine.process uses a traced value"),
        ("loss", lambda s, c, b, o: (o.value, {}), "must be one number"),
        ("loss", lambda s, c, b, o: (0.0, None), "a dict as its metrics"),
        ("stop", lambda s, c: jnp.zeros(4, bool), "must be one flag"),
    ],
)
def test_in_a_stage(hook, method, message):
    stage = type("Mine", (jaxrl.Stage,), {hook: method})()
    refused(tiny().replace(stages=(jaxrl.PPO(), stage)), message)


def test_in_the_list_of_stages():
    refused(tiny().replace(stages=(jaxrl.PPO(), jaxrl.PPO())), "name 'ppo' is taken")
    with pytest.raises(InputError, match="must be an instance"):
        tiny().replace(stages=(jaxrl.PPO,)).init(KEY)


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda x: ((), Output(Categorical(x[..., :2]), x[..., :1], x)), "value of shape"),
        (lambda x: ((), Output(Categorical(x), x[..., 0], x)), r"\[T, B, actions\]"),
        (lambda x: (x[..., :2], x[..., 0]), "an Output"),
        (lambda x: Output(Categorical(x[..., :2]), x[..., 0], x), "2 values"),
    ],
)
def test_in_a_network(finish, message):
    class Mine(nn.Module):
        @nn.compact
        def __call__(self, carry, obs, first, train):
            return finish(nn.Dense(3)(obs))

    refused(tiny().replace(network=Mine()), f"Mine.__call__ .*{message}")


class Old(Counter):
    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)


class Drifting(Counter):
    def step_env(self, key, state, action, params):
        obs, state, *rest = super().step_env(key, state, action, params)
        return obs, state.replace(time=state.time + 0.5), *rest


class Wide(Counter):
    def reward(self, time, action, params):
        return jnp.ones(2)


class Branching(Counter):
    def reward(self, time, action, params):
        return 1.0 if action else 0.0


class Worded(Counter):
    def reset(self, key, params):
        return "start", 0


class Misfit(Counter):
    def show(self, time):
        return {"time": time, "action_mask": jnp.ones(3, bool)}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Old, "Old.step must return 6 values.* returns 5: gymnax 1.1"),
        (Drifting, r"Drifting.step_env gives .*time as float32\[\]; .* reset's, int32"),
        (Branching, "Branching.step uses a traced value"),
        (Wide, "one number as its reward"),
        (Worded, "an array or a tree of arrays as its obs, not a str"),
        (Misfit, r"action_mask has shape \(3,\).* must be \(2,\)"),
        (object, "object is no environment.* Brax, FiveValues, JaxMARL.* VectorHost"),
    ],
)
def test_in_an_environment(env, message):
    refused(tiny().replace(env=env()), message)


def test_a_run_that_cannot_fit_in_memory():
    refused(tiny(num_envs=2**30, num_steps=2**20), "GB on a device")


def test_a_stage_that_a_state_never_met_is_checked_by_fit():
    agent, wrong = tiny(), type("PPO", (jaxrl.PPO,), {"loss": lambda s, c, b, o: (o.value, {})})
    with pytest.raises(InputError, match="must be one number"):
        agent.replace(stages=(wrong(),)).fit(agent.init(KEY), 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_step": 5, "lam": 0.5}, "lam does nothing beside n_step=5"),
        ({"n_step": 5, "value_lam": 0.5}, "value_lam does nothing"),
        ({"stale": True, "policy_delay": 2}, "take no policy_delay"),
    ],
)
def test_in_the_settings(settings, message):
    with pytest.raises(InputError, match=message):
        tiny(**settings).check(1e5)


@pytest.mark.parametrize("choice", [{"algo": "pqn"}, {"recipe": "minatar"}])
def test_n_step_replaces_a_lambda_that_the_user_did_not_give(choice):
    agent = jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1"), **choice)
    assert agent.lam == 0.8
    agent.set({"n_step": 3}).check(steps=1e4)
    assert agent.set({"n_step": None}).lam == 0.8
