"""PQN, DQN, SAC and TD3 in the loop."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from gymnax.environments import spaces

import jaxrl
from jaxrl import InputError, Stage, distributions, returns
from jaxrl.experiments import saved
from jaxrl.networks import MLP, Critic, Output
from jaxrl.runtime import capacity, fitting
from toys import KEY, Blind, Counter, Target, assert_trees_close, tiny

pytestmark = pytest.mark.slow

PLAIN = {"gamma": 0.5, "normalize_obs": False, "normalize_reward": False, "num_envs": 16}
PLAIN |= {"stagger": False}
STEPS = jnp.arange(3.0).reshape(1, 3, 1)  # all that a `Target` shows before its limit


class Wide(Target):
    """Its best action, 6, is three quarters along its box, and pays 1."""

    def action_space(self, params):
        return spaces.Box(0.0, 8.0, (1,))

    def reward(self, time, action, params):
        return 1 - ((action[0] - 6) / 4) ** 2

    def show(self, time):
        return jnp.ones(1) * (time % 3)


class Ring(Target):
    """Its last observation is its first, so that the value past a time limit is a learned one."""

    def show(self, time):
        return jnp.ones(1) * (time % 3)


def trained(env, algo, updates, **settings):
    agent = tiny(env, algo, encoder=MLP((32,), "tanh"), learning_rate=1e-2, **PLAIN | settings)
    agent = agent.set({"rate_floor": 0.0})
    state, _ = agent.train(agent.init(KEY, updates * 64), updates)
    return agent, state


@pytest.mark.parametrize("algo", ["pqn", "dqn"])
@pytest.mark.parametrize(("ends", "best"), [(False, [2, 2, 2]), (True, [1.75, 1.5, 1])])
def test_q_learning_finds_the_true_values_at_a_time_limit_and_at_an_ending(algo, ends, best):
    # One-step targets are exact however the agent explores.
    own = {"lam": 0.0} if algo == "pqn" else {"n_step": 1, "dqn.tau": 0.1, "buffer.warmup": 0}
    agent, state = trained(Ring(ends=ends), algo, 400, **own, **{"epsilon.end": 0.5})
    out = agent.network.apply(state.params["policy"], (), STEPS, jnp.zeros((1, 3), bool))[1]
    np.testing.assert_allclose(out.dist.values[0], np.add.outer(best, [-1, 0]), atol=0.03)


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_critics_find_the_true_values_and_the_actor_the_best_action(algo):
    own = {"td3.smoothing": 0.0} if algo == "td3" else {"sac.target_entropy": -1.5}
    own |= {f"{algo}.tau": 0.1, "buffer.batch_size": 64, "n_step": 1}
    agent, state = trained(Wide(True), algo, 1500, **own)
    action = agent.policy(state)(KEY, (), STEPS[0], jnp.zeros(3, bool))[1]
    np.testing.assert_allclose(action, 6, atol=0.25)

    future = 1.0
    if algo == "sac":  # the best policy is ∝ exp(reward / α); its α gives the target's entropy
        alpha = np.exp(2 * -1.5) / (np.pi * np.e)
        np.testing.assert_allclose(np.exp(state.params["sac"]["log_temperature"]), alpha, 0.25)
        future += alpha * (-1.5 - 0.5)
    apply = jax.vmap(Critic(MLP((32,), "tanh")).apply, (0, None, None))
    critics = state.params[algo]["critics"] if algo == "sac" else state.params[algo]
    values = apply(critics, STEPS, jnp.array([[[0.3], [0.5], [0.6]]]))
    np.testing.assert_allclose(values[:, 0], [np.add([0.96, 1, 0.99], future)] * 2, atol=0.03)


class OwnUnits(nn.Module):
    """Gives actions as the environment takes them."""

    deterministic: bool

    @nn.compact
    def __call__(self, carry, obs, first, train):
        mean = nn.Dense(1, kernel_init=nn.initializers.zeros)(obs)
        dist = distributions.TanhNormal(mean, jnp.full_like(mean, 0.2), 4.0, 4.0)
        dist = distributions.Normal(dist.mode(), dist.std) if self.deterministic else dist
        return (), Output(dist, jnp.zeros(first.shape), obs)


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_a_network_in_the_environments_units_finds_the_best_action(algo):
    own = PLAIN | {"gamma": 0.0, "learning_rate": 1e-2, "buffer.batch_size": 32}
    agent = tiny(Wide(True), algo, encoder=MLP((32,), "tanh"), **own)
    agent = agent.replace(network=OwnUnits(algo == "td3"))
    state, _ = agent.train(agent.init(KEY, 600 * 64), 600)
    action = agent.policy(state)(KEY, (), STEPS[0], jnp.zeros(3, bool))[1]
    np.testing.assert_allclose(action, 6, atol=0.5)


def test_epsilon_falls_where_the_steps_are_not_known():
    agent = tiny(None, "pqn", **{"epsilon.share": 32e-6, "epsilon.end": 0.0})
    chances = agent.train(agent.init(KEY), 4)[1]["epsilon.chance"]
    np.testing.assert_allclose(chances, [1, 0.5, 0, 0], atol=1e-6)


def test_a_buffer_keeps_a_curiositys_bonus_and_a_critics_batch_norm_is_warned_of():
    agent = small("td3", True, encoder=MLP((8,), norm="batch"), **{"buffer.info": ["intrinsic"]})
    with pytest.warns(UserWarning, match="BatchNorm"):
        assert "intrinsic" in jax.eval_shape(agent.init, KEY).buffer["info"]


class Spy(Stage):
    def estimate(self, ctx, batch):
        later = ctx.apply(ctx.policy_params, batch.next_obs).dist.values
        best = jnp.where(batch.next_obs["action_mask"], later, -jnp.inf).max(-1)
        target = returns.q_lambda(batch.reward, best, batch.terminated, batch.truncated, 0.99, 0.7)
        return batch.replace(info=batch.info | {"error": abs(target - batch.target)})

    def loss(self, ctx, batch, out):
        legal = jnp.take_along_axis(batch.obs["action_mask"], batch.action[..., None], -1)
        return jnp.zeros(()), {"error": batch.info["error"].max(), "legal": legal.mean()}


class Masked(Target):
    def action_space(self, params):
        return spaces.Discrete(4)

    def observation_space(self, params):
        return None

    def show(self, time):
        return {"time": jnp.ones(1) * time, "action_mask": (jnp.arange(4) + time) % 3 > 0}


def test_pqn_plays_and_values_only_legal_actions_by_q_lambda():
    agent = tiny(Masked(), "pqn", lam=0.7, num_envs=32)
    agent = agent.replace(stages=(*agent.stages, Spy()))
    _, metrics = agent.train(agent.init(KEY, 10 * 128), 10)
    assert metrics["spy.error"].max() < 1e-4
    assert metrics["spy.legal"].min() == 1
    np.testing.assert_allclose(metrics["epsilon.chance"][:4], [1, 0.575, 0.15, 0.15], 1e-5)


@pytest.mark.parametrize("double", [False, True])
def test_dqn_takes_its_target_from_the_slow_network_and_copies_it_in_turn(double):
    stage = jaxrl.DQN(tau=1.0, period=3, double=double)

    def apply(params, obs):
        return Output(distributions.ActionValues(params[None, None]), None, None)

    present, slow, one = jnp.array([1.0, 2.0]), jnp.array([9.0, 5.0]), jnp.ones((1, 1))
    ctx = jaxrl.Context(KEY, (), slow, present, 0, 0, None, None, apply=apply)
    info = {"n_step_reward": one, "n_step_discount": one / 2, "n_step_obs": one}
    batch = jaxrl.Batch(*[one] * 15).replace(action=jnp.array([[0]]), valid=one > 0, info=info)
    target = 1 + (5 if double else 9) / 2
    assert stage.loss(ctx, batch, apply(present, one))[0] == target - 1 - 0.5
    after = [stage.after_step(type(ctx)(**vars(ctx) | {"step": i}))[0] for i in range(6)]
    assert after == [9, 9, 1, 9, 9, 1]


def small(algo, *flags, **settings):
    env = "CartPole-v1" if algo == "dqn" else "Pendulum-v1"
    own = {"buffer.size": 80, "buffer.batch_size": 8, "buffer.warmup": 20}
    return tiny(env, algo, *flags, **own | settings)


def test_a_curious_run_resumes_bit_for_bit_and_is_a_sweeps_run(tmp_path):
    agent, key, kept = small("td3", True), jax.random.fold_in(KEY, 1), []

    def keep(state, metrics):
        kept.append(state)
        if state.updates == 7:
            agent.save(tmp_path, state)

    whole = agent.fit(key, 12 * 16, keep)
    assert_trees_close(agent.fit(stored := agent.load(tmp_path), 12 * 16), whole)
    assert stored.buffer["valid"].all()  # the caller's state outlives `fit`
    assert not np.array_equal(*(jax.tree.leaves(x.params["icm"])[0] for x in (kept[2], whole)))
    assert np.isfinite(agent.evaluate(kept[3], KEY, 2)).all()
    with pytest.raises(InputError, match="kept from a callback"):
        agent.fit(kept[3], 12 * 16)
    runs = agent.sweep(KEY, 12 * 16, 2, {"td3.tau": [0.5, 0.005]}, slots=2)
    assert_trees_close(runs[3][1], whole, 2e-3)
    assert not np.allclose(*(jax.tree.leaves(runs[i][1].memory["td3"])[0] for i in (1, 3)))


def test_a_recurrent_pqn_counts_steps_that_it_cannot_see():
    agent = tiny(Blind(ends=True), "pqn", False, True, learning_rate=1e-2, **PLAIN)
    agent = agent.set({"lam": 0.0, "rate_floor": 0.0, "network.gru": 8})
    state, _ = agent.train(agent.init(KEY, 500 * 64), 500)
    first, carry = jnp.array([[True], [False], [False]]), agent.initial_carry(1)
    out = agent.network.apply(state.params["policy"], carry, jnp.ones((3, 1, 1)), first)[1]
    np.testing.assert_allclose(out.value[:, 0], [1.75, 1.5, 1], atol=0.05)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_buffer_holds_a_host_environments_steps_in_order(overlap):
    with jaxrl.envs.make("gymnasium:CartPole-v1")[0] as host:
        agent = tiny(host, "dqn", overlap=overlap, **{"buffer.size": 160, "buffer.warmup": 0})
        start = agent.init(KEY, 160)
        state = agent.fit(start, 160)
    kept = state.buffer
    goes_on = ~np.asarray(kept["terminated"] | kept["truncated"])[:, :-1]
    assert 0.8 < goes_on.mean() < 1
    np.testing.assert_array_equal(kept["next_obs"][:, :-1][goes_on], kept["obs"][:, 1:][goes_on])
    assert not np.array_equal(*(jax.tree.leaves(x.params)[0] for x in (start, state)))


def test_a_command_resumes_and_evaluates_a_run_with_its_buffer(cli):
    command = "train CartPole-v1 --algo dqn --set buffer.size=512 --set buffer.warmup=0"
    command += " --set rate_floor=1 --set epsilon.start=0.15"  # so that no schedule differs
    cli(command, "--steps 1280 --out whole")
    cli(command, "--steps 640 --out parts")
    cli(command, "--steps 1280 --out parts --resume")
    whole, parts = (saved.load(x)[1] for x in ("whole", "parts"))
    assert_trees_close((parts.params, parts.memory), (whole.params, whole.memory))
    assert "eval_return" in cli("evaluate parts").out


def test_nothing_is_learned_before_the_warmup_or_in_an_undone_update():
    agent = small("dqn", **{"buffer.warmup": 40})
    start = agent.init(KEY)
    states = [agent.train(start, 8, until)[0] for until in (2, 3, 6)]
    assert_trees_close(states[0].params, start.params)
    assert not np.array_equal(*(jax.tree.leaves(x.params)[0] for x in states[:2]))
    # An undone update leaves its steps only where the next one writes its own.
    assert_trees_close(agent.train(states[2], 8)[0], agent.train(start, 14)[0])


@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_the_compiled_loop_holds_the_buffer_once(algo, optimized):
    agent = small(algo, **{"buffer.size": 2**18, "n_step": 3})
    train, _, state, _ = fitting.compile_chunk(agent, agent.init(KEY, 6400), 400, None)
    size = capacity.of_tree(state.buffer)
    assert size < capacity.of_program(train) < 1.02 * size


class Open(Counter):
    def action_space(self, params):
        return spaces.Box(np.array([-1, 0]), np.array([1, np.inf]), (2,))


class Several(Counter):
    def action_space(self, params):
        return jaxrl.spaces.MultiBinary(3)


@pytest.mark.parametrize(
    ("env", "algo", "advice"),
    [
        (Counter(True), "dqn", "use ppo, a2c, a3c, sac or td3"),
        (Counter(), "sac", "use ppo, a2c, a3c, a3c++, pqn or dqn"),
        (Open(), "td3", "unbounded continuous; use ppo, a2c or a3c"),
        (Several(), "pqn", "use ppo, a2c, a3c or a3c++"),
    ],
)
def test_the_wrong_kind_of_action_is_refused_with_the_algorithms_that_fit(env, algo, advice):
    with pytest.raises(InputError, match=re.escape(advice)):
        tiny(env, algo)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tiny(None, "dqn", False, True), "no recurrent network"),
        (lambda: tiny(None, "pqn", target_kl=0.1), "target_kl"),
        (lambda: small("td3", minibatches=3), "policy_delay=2 must divide"),
        (lambda: small("dqn", **{"buffer.info": ["cost"]}), "buffer.info"),
        (lambda: tiny("Breakout-MinAtar", "dqn", **{"buffer.size": 2**30}), "buffer.size=1,073"),
        (lambda: tiny().replace(stages=(jaxrl.SAC(), jaxrl.Buffer())), "SAC needs a Box"),
        (lambda: tiny().replace(stages=(jaxrl.Buffer(), jaxrl.Replay())), "no Replay"),
    ],
)
def test_what_cannot_work_is_refused_before_it_compiles(make, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(make().init, KEY)
