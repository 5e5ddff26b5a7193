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
