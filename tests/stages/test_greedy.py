import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import Batch, Context, EpsilonArgmax, InputError, KeepBest, Replay, Stage
from jaxrl.distributions import Categorical
from toys import KEY, Counter, Params, Target, tiny


def context(memory=(), policy_params=(), env_steps=0.0, key=KEY):
    return Context(
        key, (), memory, policy_params, env_steps, 0.0, Counter().action_space(Params()), None
    )


def one_step(returns, **info):
    """Returns a batch in which each column ends an episode with that return."""
    returns = jnp.array([returns], float)
    fields = dict.fromkeys(Batch.__dataclass_fields__, returns)
    ended = dict.fromkeys(("valid", "terminated", "truncated"), jnp.ones(returns.shape, bool))
    return Batch(**fields | ended | {"info": info, "cut": None})


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 0.5), (6000, 0.2), (1e6, 0.001)])
def test_acting_is_greedy_but_for_a_falling_share_of_uniform_actions(steps, epsilon):
    dist = Categorical(jnp.tile(jnp.array([0.01, 0.0]), (20_000, 1)))
    actions = EpsilonArgmax().act(context(env_steps=steps), dist, jnp.ones(20_000, int))
    assert actions.mean() == pytest.approx(epsilon / 2, abs=4 * np.sqrt(epsilon / 40_000))


def test_the_best_episodes_weights_are_kept_once_epsilon_is_small():
    stage, played = KeepBest(), []
    _, memory = stage.init(context((), jnp.zeros(1)), one_step([0, 0]))
    rollouts = [([9, 9], 0.5), ([1, -3], 0.05), ([1, 0], 0.05), ([0, 2], 0.05), ([1, 1], 0.0)]
    for number, (returns, epsilon) in enumerate(rollouts):
        weights = jnp.array([10.0 + number])
        memory, _, _ = stage.process(context(memory, weights), one_step(returns, epsilon=epsilon))
        played += stage.policy(context(memory, weights), lambda params: params).tolist()
    assert played == [10, 11, 11, 13, 13]


def test_replayed_columns_fade_as_a_uniform_sample_would():
    stage = Replay(size=2)

    def survivors(key):
        _, memory = stage.init(context(), one_step([0, 0]))
        for age, own in enumerate(jax.random.split(key, 3)):
            memory, both, _ = stage.process(context(memory, key=own), one_step([age + 1] * 2))
        return memory.reward[0], both.reward[0, :2]

    kept, fresh = jax.jit(jax.vmap(survivors))(jax.random.split(KEY, 4000))
    assert (fresh == 3).all()
    np.testing.assert_allclose(
        [(kept == x).mean() for x in range(4)], [0, 0.25, 0.25, 0.5], atol=0.02
    )


class Staleness(Stage):
    """Reports how far the batch's values are from those of the present weights."""

    def loss(self, ctx, batch, out):
        gap = jnp.where(batch.valid, jnp.abs(out.value - batch.value), 0).max()
        return jnp.zeros(()), {"gap": gap, "steps": batch.valid.sum()}


@pytest.mark.slow
def test_replayed_columns_are_valued_afresh():
    agent = tiny(Target(), "a2c", False, True, minibatches=1, learning_rate=0.1)
    agent = agent.replace(stages=(*agent.stages, Staleness(), Replay(size=2)))
    metrics = agent.train(agent.init(KEY), 4)[1]
    assert metrics["staleness.steps"].tolist() == [16, 24, 24, 24]
    assert metrics["staleness.gap"].max() < 1e-5
    with pytest.raises(InputError, match=r"must divide 6 .*replayed"):
        agent.set({"minibatches": 4}).init(KEY)


@pytest.mark.slow
def test_a3c_plus_plus_learns_elsewhere_and_plays_its_best_weights():
    agent = tiny(Target(), "a3c++", **{"epsilonargmax.decay": 1e-3})
    state = agent.fit(KEY, 3000)
    blank = jax.tree.map(jnp.zeros_like, state.params)  # these would play action 0, for nothing
    assert agent.evaluate(state.replace(params=blank), KEY, 8).mean() == 3
    with pytest.raises(InputError, match="discrete actions"):
        tiny(Target(continuous=True), "a3c++").init(KEY)
