"""What the agent cannot do as asked, it warns of or refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

from jaxrl import RND, InputError, Stage
from jaxrl.networks import MLP, Conv
from toys import KEY, Counter, Target, assert_trees_close, tiny

pytestmark = pytest.mark.slow


def test_the_kl_is_never_negative_and_dropout_adds_nothing():
    agent = tiny(Target(), encoder=MLP((8,), dropout=0.3), target_kl=0.01, epochs=2)
    state = agent.init(KEY)
    state = state.replace(params=optax.tree.random_like(KEY, state.params))
    assert agent.set({"learning_rate": 0}).train(state, 20)[1]["kl"].max() < 1e-9
    moved, metrics = agent.set({"learning_rate": 1e-4}).train(state, 20)
    assert metrics["kl"].min() > 0
    assert optax.tree.get(moved.opt_states["policy"], "count") == 20 * 4


@pytest.mark.parametrize("name", ["advantage", "target"])
def test_a_stage_that_sets_what_is_overwritten_is_refused(name):
    class Early(Stage):
        def process(self, ctx, batch):
            return (), batch.replace(**{name: batch.reward}), {}

    with pytest.raises(InputError, match=r"Early\.process sets batch\.advantage or"):
        tiny().replace(stages=(Early(),)).init(KEY)


def test_fit_says_when_it_has_nothing_to_do():
    agent = tiny()
    state = agent.fit(KEY, 48)
    with pytest.warns(match="no steps, as the state has made 48"):
        assert agent.fit(state, 32).updates == 3


def test_nan_from_the_environment_is_named_even_with_a_callback():
    class Faulty(Counter):
        def reward(self, time, action, params):
            return jnp.where(time == 2, jnp.nan, 1.0)

    with pytest.warns(match="the environment gave a reward that is NaN"):
        assert tiny(Faulty()).fit(KEY, 64, lambda *_: None).diverged


@pytest.mark.parametrize(
    "change", [{"normalize_obs": False}, {"network.encoder.activation": "elu"}]
)
def test_an_agent_that_would_play_a_checkpoint_wrongly_refuses_it(change, tmp_path):
    agent = tiny()
    agent.save(tmp_path, state := agent.train(agent.init(KEY), 1)[0])
    with pytest.raises(InputError, match=f"trained with {next(iter(change))}="):
        agent.set(change).load(tmp_path)
    assert_trees_close(agent.set({"network.encoder.dropout": 0.5}).load(tmp_path), state)


def test_weight_decay_spares_what_is_fixed():
    class Frozen(nn.Module):
        @nn.compact
        def __call__(self, obs, train):
            return nn.BatchNorm(use_running_average=True)(nn.Dense(4)(obs))

    agent = tiny(Target(), encoder=Frozen(), learning_rate=0.1)
    agent = agent.replace(stages=(*agent.stages, RND(encoder=Frozen())), optimizer=optax.adamw)
    before = agent.init(KEY)
    moved = optax.tree.sub(agent.train(before, 3)[0].params, before.params)
    policy, (copy, target) = moved["policy"], moved["rnd"]
    assert optax.tree.norm((policy["batch_stats"], copy["batch_stats"], target)) == 0
    assert optax.tree.norm(policy["params"]) * optax.tree.norm(copy["params"]) > 0


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((4, 84, 84), 4), ((84, 84, 4), 4), ((3, 21, 16), 3), ((10, 10, 7), 7), ((7, 7, 20), 20)],
)
def test_a_pictures_channels_are_found_at_either_end(shape, channels):
    params = jax.eval_shape(Conv().init, KEY, jnp.zeros((1, 1, *shape)))
    assert params["params"]["Conv_0"]["kernel"].shape[2] == channels


def test_channels_first_give_what_they_give_last():
    frames = jax.random.normal(KEY, (2, 3, 4, 9, 9))
    last = jnp.moveaxis(frames, 2, -1)
    params = Conv().init(KEY, last)
    np.testing.assert_allclose(Conv().apply(params, frames), Conv().apply(params, last), atol=1e-6)


def test_an_episode_with_no_end_is_cut_and_counted():
    class Endless(Counter):
        def is_truncated(self, state, params):
            return jnp.array(False)

    agent = tiny(Endless())
    state = agent.init(KEY)
    with pytest.warns(match="2 of 2 episodes"):
        assert agent.evaluate(state, KEY, 2).tolist() == [120_000] * 2
    with pytest.warns(match="evaluation_steps"):
        assert agent.set({"evaluation_steps": 7}).evaluate(state, KEY, 2).tolist() == [7, 7]


@pytest.mark.filterwarnings("error")
def test_a_long_limit_of_the_environments_own_is_kept():
    agent = tiny(**{"env.max_steps_in_episode": 150_000})
    assert agent.evaluate(agent.init(KEY), KEY, 2).tolist() == [150_000] * 2


def test_common_slips_get_a_message_or_work():
    agent, schedule = tiny(), optax.linear_schedule(1e-3, 0, 10)
    with pytest.raises(InputError, match="learning_rate must be a number; give a schedule by"):
        agent.replace(learning_rate=schedule).init(KEY)
    with pytest.raises(InputError, match=r"obs\[None\]"):
        agent.policy(agent.init(KEY))(KEY, (), jnp.zeros(1), True)
    assert list(agent.sweep(KEY, 16, seeds=jnp.arange(2) + 5).seeds) == [5, 6]
