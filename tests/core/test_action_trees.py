import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl
from jaxrl import InputError
from jaxrl.distributions import Categorical, Joint, Normal
from jaxrl.envs.host import Host, VectorHost
from jaxrl.envs.lean_gymnax import spaces
from jaxrl.experiments.generic.exporting import as_jax
from toys import KEY, Counter, Workshop, assert_trees_close, tiny


def test_a_joint_distribution_adds_its_parts():
    chances, mean = np.array([0.2, 0.8]), jnp.array([1.0, 2.0])
    joint = Joint({"a": Categorical(jnp.log(chances)), "b": (Normal(mean, jnp.full(2, 3.0)),)})
    expected = np.log(0.2) + stats.norm(mean, 3).logpdf(0).sum()
    np.testing.assert_allclose(
        joint.log_prob({"a": jnp.array(0), "b": (0 * mean,)}), expected, 1e-6
    )
    expected = stats.entropy(chances) + 2 * stats.norm(0, 3).entropy()
    np.testing.assert_allclose(joint.entropy(), expected, 1e-6)
    assert_trees_close(joint.mode(), {"a": 1, "b": (mean,)})
    twins = Joint((Categorical(jnp.zeros((4000, 2))),) * 2).sample(KEY)
    assert abs(np.corrcoef(*twins)[0, 1]) < 0.05


class Nested(Counter):
    """Forbids the first gear, and shows the action that it got."""

    def action_space(self, params):
        arms = spaces.Tuple([spaces.Box(-4.0, 0.0, (2, 2)), spaces.Box(100.0, 102.0, (1,))])
        return spaces.Dict({"gear": spaces.Discrete(3), "arms": arms})

    def show(self, time):
        return {"x": super().show(time), "action_mask": {"gear": jnp.arange(3) > 0}}


def test_each_part_has_its_own_bounds_and_mask_in_play_and_in_an_export():
    agent = tiny(Nested(), num_envs=256)
    state = agent.init(KEY)
    got = agent.collect(state)[1].info["got"]
    wide, narrow = got["arms"]
    assert wide.shape == (4, 256, 2, 2) and set(np.unique(got["gear"])) == {1, 2}
    assert (wide.min(), wide.max(), narrow.min(), narrow.max()) == (-4, 0, 100, 102)
    np.testing.assert_allclose([wide.mean(), narrow.mean()], [-2, 101], atol=0.1)

    obs = jax.tree.map(lambda x: x[:2], state.envs.obs)
    action = agent.policy(state)(KEY, (), obs, jnp.ones(2, bool))[1]
    action["arms"] = action["arms"][0].reshape(2, 2, 2), action["arms"][1]
    exported = jax.export.deserialize(bytearray(as_jax(agent, state)[0]))
    assert_trees_close(exported.call(obs), action, 1e-6)


def test_what_cannot_take_a_tree_says_so():
    class OneMask(Nested):
        def show(self, time):
            return {"action_mask": jnp.arange(3) > 0}

    with pytest.raises(InputError, match="the like tree, with any of: gear"):
        tiny(OneMask()).init(KEY)
    with pytest.raises(InputError, match="are a tree; use ppo, a2c or a3c"):
        tiny(Workshop(), "sac")
    with pytest.raises(InputError, match="__call__ gives actions that hold one array"):
        tiny(Workshop()).replace(network=jaxrl.networks.ActorCritic(4)).init(KEY)


class Shop(gymnasium.Env):
    """Pays the price of the item, times the amount."""

    observation_space = gymnasium.spaces.Box(-1e3, 1e3, (1,))
    action_space = gymnasium.spaces.Dict(
        item=gymnasium.spaces.Discrete(2, start=5), amount=gymnasium.spaces.Box(1, 2, (1,))
    )

    def reset(self, *, seed=None, options=None):
        self.total = np.zeros(1, np.float32)
        return self.total, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.total = self.total + (paid := {5: 1, 6: 10}[action["item"]] * action["amount"])
        return self.total, float(paid[0]), bool(self.total > 50), False, {}


@pytest.mark.slow
@pytest.mark.parametrize("vector", [False, True])
def test_a_host_gets_its_tree_and_resumes(vector, tmp_path):
    def batch(size):
        return gymnasium.vector.SyncVectorEnv([Shop] * size, autoreset_mode="SameStep")

    with VectorHost(batch) if vector else Host(Shop) as env:
        agent = tiny(env, stagger=False)
        state = agent.init(KEY)
        envs, played = agent.collect(state)
        amount = played.action["amount"][..., 0].clip(1, 2)
        np.testing.assert_allclose(played.reward, 10 ** played.action["item"] * amount, 1e-6)
        if not vector:
            agent.save(tmp_path, state := state.replace(envs=envs))
            straight = agent.train(state, 1)[0]
            assert_trees_close(agent.train(agent.load(tmp_path), 1)[0], straight)


@pytest.mark.slow
@pytest.mark.learns
def test_ppo_learns_a_choice_with_an_amount():
    agent = jaxrl.make_agent(env := Workshop(), env.default_params)
    assert agent.evaluate(agent.fit(KEY, 100_000), KEY).mean() > 0.8  # either alone gets 0.33
