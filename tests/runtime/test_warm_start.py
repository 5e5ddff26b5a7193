import jax
import pytest

import jaxrl
from jaxrl import InputError
from jaxrl.networks import MLP
from toys import KEY, Target, assert_trees_close, tiny

OTHER = jax.random.key(1)


class Anchor(jaxrl.Stage):
    def init(self, ctx, batch):
        return (), ctx.policy_params


@pytest.fixture(scope="module")
def trained():
    agent = tiny(Target(), "ppo", "icm")
    return agent.train(agent.init(KEY, 64), 4)[0]


def test_a_start_keeps_what_was_learned_and_begins_the_rest_anew(trained):
    agent = tiny(Target(), "ppo", "icm", num_envs=6).set({"env.pay": 2.0})
    agent = agent.replace(stages=(*agent.stages, jaxrl.RND(), Anchor()))
    warm, cold = agent.init(OTHER, 240, start=trained), agent.init(OTHER, 240)
    for part in (
        lambda x: (x.params["policy"], x.params["icm"], x.memory["icm"]),
        lambda x: (x.obs_moments, x.value_scale),
    ):
        assert_trees_close(part(warm), part(trained))
    assert_trees_close(warm.memory["anchor"], trained.params["policy"])
    assert_trees_close(
        *((x.params["rnd"], x.opt_states, x.envs, x.updates, x.horizon) for x in (warm, cold))
    )
    assert warm.horizon == 10


def test_a_buffer_starts_empty_and_a_target_network_is_kept():
    agent = tiny(Target(), "dqn").set({"buffer.size": 64, "buffer.warmup": 0})
    old = agent.train(agent.init(KEY), 3)[0]
    new = agent.init(OTHER, start=old)
    assert_trees_close(new.memory["dqn"], old.memory["dqn"])
    assert old.buffer["obs"].any() and not new.buffer["obs"].any()


@pytest.mark.slow
def test_a_sweep_gives_each_seed_its_own_start(trained):
    agent = tiny(Target(), "ppo", "icm")
    starts = [trained, agent.init(OTHER)]
    runs = agent.sweep(KEY, 64, seeds=2, grid={"lam": [0.5, 0.9]}, start=starts)
    for (one, state), seed in zip(runs, runs.seeds, strict=True):
        alone = one.init(jax.random.fold_in(KEY, seed), 64, start=starts[seed])
        assert_trees_close(state, one.train(alone, 4)[0], 1e-5)
    with pytest.raises(InputError, match="start has 2 states"):
        agent.sweep(KEY, 64, seeds=3, start=starts)


def test_an_agent_that_would_play_the_weights_wrongly_is_refused(trained):
    with pytest.raises(InputError, match=r"\(8,\) there, \(9,\) here|8\) there"):
        tiny(Target(), encoder=MLP((9,))).init(KEY, start=trained)
    with pytest.raises(InputError, match="normalize_obs=True"):
        tiny(Target(), normalize_obs=False).init(KEY, start=trained)
