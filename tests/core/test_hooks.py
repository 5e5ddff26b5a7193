"""The hooks by which a researcher's stage sets targets, applies the network and follows it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import PPO, Buffer, InputError, Stage, returns
from jaxrl.distributions import Categorical
from toys import KEY, Counter, Target, tiny


class Witness(Stage):
    """Trains a weight of its own by a gradient of 1, and notes all that it is shown."""

    whole_columns = True

    def init(self, ctx, batch):
        return jnp.zeros(()), {"own": jnp.zeros(8), "policy": jnp.zeros(8), "moved": jnp.zeros(8)}

    def act(self, ctx, dist, action):
        return Categorical(jnp.log(jnp.array([0.2, 0.8])) + 0 * dist.logits)

    def estimate(self, ctx, batch):
        ends = batch.terminated, batch.truncated
        _, target = returns.gae(
            batch.reward, batch.value, ctx.next_values, *ends, ctx.gamma, ctx.lam
        )
        values = ctx.apply(ctx.policy_params, batch.next_obs).value
        error = abs(values - ctx.next_values) + abs(target - batch.target)
        return batch.replace(target=jnp.full_like(target, 7), info={"error": error})

    def loss(self, ctx, batch, out):
        chances = jnp.where(batch.action, 0.8, 0.2)
        metrics = {
            "error": batch.info["error"].max() + abs(jnp.exp(batch.log_prob) - chances).max(),
            "target": batch.target.mean(),
            "in_order": (batch.obs[..., 0] == jnp.array([[0], [1], [2], [0]])).all(),
            "step": ctx.step,
        }
        return ctx.params, metrics | ({"late": ctx.step} if ctx.trains_policy else {})

    def after_step(self, ctx):
        total = sum(x.sum() for x in jax.tree.leaves(ctx.policy_params))
        now = {"own": ctx.params, "policy": total, "moved": float(ctx.trains_policy)}
        return jax.tree.map(lambda x, new: x.at[ctx.step].set(new), ctx.memory, now)


def test_each_hook_sees_what_the_loop_has():
    agent = tiny(Target(), epochs=2, policy_delay=2, gamma=0.7, lam=0.6, normalize_obs=False)
    agent = agent.replace(stages=(PPO(), Witness()))
    start = agent.init(KEY)
    state, metrics = agent.train(start, 2)
    seen = state.memory["witness"]
    assert metrics["witness.error"].max() < 1e-5
    assert metrics["witness.target"].tolist() == [7, 7]
    assert metrics["witness.in_order"][0] == 1
    assert metrics["witness.step"].tolist() == [2, 6]  # of the steps that move the policy
    assert metrics["witness.late"].tolist() == [2, 6]
    np.testing.assert_allclose(seen["own"], -1e-3 * np.arange(1, 9), 1e-3)  # Adam's steps
    assert seen["moved"].tolist() == [0, 1] * 4
    before = sum(x.sum() for x in jax.tree.leaves(start.params["policy"]))
    assert (abs(np.diff(seen["policy"], prepend=before)) > 1e-5).tolist() == [False, True] * 4
    assert state.opt_states["policy"][0].count == 4


def stage(**methods):
    return type("Mine", (Stage,), methods)()


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (stage(estimate=lambda s, c, b: (c.memory, b)), "Mine.estimate must return the batch"),
        (stage(estimate=lambda s, c, b: b.replace(target=b.target[0])), "batch.target of shape"),
        (stage(estimate=lambda s, c, b: b.replace(info={"x": c.gamma})), r"info\['x'\] of shape"),
        (stage(after_step=lambda s, c: jnp.ones(2)), "Mine.after_step gives memory"),
        (stage(sample_batch=lambda s, c, b: b), "Mine.sample_batch must return 2 values"),
        (
            stage(sample_batch=lambda s, c, b: ((), jax.tree.map(lambda x: x[:, :3], b))),
            "a multiple of minibatches=2",
        ),
        (stage(act=lambda s, c, d, a: Categorical(d.logits[0])), "Mine.act gives action"),
    ],
)
def test_a_wrong_result_names_the_hook(own, message):
    agent = tiny().replace(stages=(PPO(), own))
    with pytest.raises(InputError, match=message):
        jax.eval_shape(lambda: agent.step(agent.init(KEY)))


def test_a_network_with_memory_is_not_applied_without_it():
    own = stage(estimate=lambda s, ctx, batch: ctx.apply(ctx.policy_params, batch.obs))
    agent = tiny(Counter(), "ppo", False, True).replace(stages=(own,))
    with pytest.raises(InputError, match="needs first"):
        jax.eval_shape(lambda: agent.step(agent.init(KEY)))


def test_one_stage_samples():
    own = stage(sample_batch=lambda s, ctx, batch: ((), batch))
    with pytest.raises(InputError, match="not buffer and mine"):
        tiny().replace(stages=(Buffer(), own)).check()


def test_a_stage_acts_with_other_weights():
    class Lagging(Stage):
        def init(self, ctx, batch):
            return (), ctx.policy_params

        def act(self, ctx, dist, action):
            return ctx.dist_of(ctx.memory)

        def process(self, ctx, batch):
            log_prob = ctx.apply(ctx.memory, batch.obs).dist.log_prob(batch.action)
            present = ctx.apply(ctx.policy_params, batch.obs).dist.log_prob(batch.action)
            gaps = {"kept": log_prob - batch.log_prob, "present": present - batch.log_prob}
            return ctx.memory, batch, {name: abs(x).max() for name, x in gaps.items()}

    agent = tiny(Target(), learning_rate=0.1, normalize_obs=False)
    agent = agent.replace(stages=(PPO(), Lagging()))
    metrics = agent.train(agent.init(KEY), 2)[1]
    assert metrics["lagging.kept"].max() < 1e-5 < 0.01 < metrics["lagging.present"][1]


def test_all_values_have_one_level_where_episodes_terminate_at_one_length():
    class Compare(Stage):
        def estimate(self, ctx, batch):
            values = (ctx.apply(ctx.policy_params, x).value for x in (batch.obs, batch.next_obs))
            ends = batch.terminated, batch.truncated
            advantage, _ = returns.gae(batch.reward, *values, *ends, ctx.gamma, ctx.lam)
            return batch.replace(info={"error": abs(advantage - batch.advantage)})

        def loss(self, ctx, batch, out):
            error = abs(out.value - ctx.apply(ctx.policy_params, batch.obs).value)
            found = {"error": (error + batch.info["error"]).max(), "level": ctx.value_level}
            return 0.0, found | {"advantage": abs(batch.advantage).max()}

    agent = tiny(Target(ends=True), num_steps=6, stagger=False)
    agent = agent.replace(stages=(Offset(), Compare()))
    metrics = agent.train(agent.init(KEY), 1)[1]
    assert metrics["compare.level"] > 100
    assert metrics["compare.error"] < 1e-3
    assert metrics["compare.advantage"] < 10  # a critic that knew no clock would be 100 off


class Offset(Stage):
    def process(self, ctx, batch):
        return (), batch.replace(reward=batch.reward + 100), {}
