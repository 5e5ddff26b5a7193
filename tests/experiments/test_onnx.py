"""`jaxrl export --format onnx`, played by onnxruntime beside the agent's own policy."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from folders import TINY, TRAIN, read
from jaxrl import InputError, spaces
from jaxrl.envs.lean_gymnax import spaces as gymnax_spaces
from jaxrl.experiments import saved
from jaxrl.experiments.generic.exporting import as_onnx
from jaxrl.networks import Conv
from jaxrl.utils import named_leaves
from toys import KEY, Counter, Workshop, assert_trees_close, finish, python, tiny

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow


class Robot(Counter):
    """Shows numbers, a code, a picture, and a leaf that only a critic sees."""

    critic_only = ("secret",)

    def show(self, time):
        picture = jnp.sin(time * jnp.arange(128.0)).reshape(8, 8, 2)
        arm = {"angles": jnp.array([1.0, 100.0]) * time, "mode": time % 3}
        return {"arm": arm, "camera": picture, "secret": super().show(time)}

    def observation_space(self, params):
        return gymnax_spaces.Dict({"arm": gymnax_spaces.Dict({"mode": gymnax_spaces.Discrete(3)})})


class Masked(Counter):
    def action_space(self, params):
        return spaces.MultiDiscrete((2, 3))

    def show(self, time):
        return {"x": super().show(time), "action_mask": jnp.arange(5) != time}


AGENTS = {
    "discrete": lambda: tiny("Acrobot-v1", "dqn", **{"buffer.size": 64, "buffer.warmup": 4}),
    "continuous": lambda: tiny("Pendulum-v1", "sac", **{"buffer.size": 64, "buffer.warmup": 4}),
    "recurrent": lambda: tiny("Pendulum-v1", "ppo", False, True),
    "mingru": lambda: tiny("Pendulum-v1", "ppo", False, True, **{"network.cell": "mingru"}),
    "transformer": lambda: tiny(
        "CartPole-v1", "ppo", False, True, **{"network.cell": "transformer"}
    ),
    "actions": lambda: tiny(Workshop()),
    "tree": lambda: tiny(Robot(continuous=True), **{"network.critic_hidden": (4, 4)}),
    "masked": lambda: tiny(Masked()),
    "picture": lambda: tiny("Breakout-MinAtar", encoder=Conv((2,), stride=2, norm="layer")),
}


@pytest.mark.parametrize("kind", AGENTS)
def test_the_model_plays_as_the_policy_in_any_batch(kind):
    agent = AGENTS[kind]()
    state = agent.init(KEY)
    random = np.random.default_rng(0)
    moved = jax.tree.map(lambda x: x + np.float32(random.normal(0, 0.2, x.shape)), state.params)
    state = state.replace(params=moved)
    session = onnxruntime.InferenceSession(as_onnx(agent, state)[0])
    inputs, outputs = ([x.name for x in f()] for f in (session.get_inputs, session.get_outputs))
    assert "obs/secret" not in inputs

    batch, policy = jax.jit(agent.collect)(state)[1], jax.jit(agent.policy(state))
    clip = jax.vmap(lambda x: spaces.clip_action(agent.env.action_space(agent.env_params), x))
    for size in (1, 3):
        carry = agent.initial_carry(size)
        memory = [np.ones_like(x) for x in carry]  # which the first step resets
        for step in range(4):
            obs, first = jax.tree.map(
                lambda x, at=np.s_[step, :size]: x[at], (batch.obs, batch.first)
            )
            carry, expected, *_ = policy(KEY, carry, obs, first)
            given = named_leaves({"obs": obs, "memory": memory, "first": first})
            found = session.run(outputs, {x: np.asarray(given[x]) for x in inputs})
            actions = jax.tree.leaves(clip(expected))
            assert_trees_close(found[: len(actions)], actions, 1e-5)
            memory = found[len(actions) :]
            np.testing.assert_allclose(memory, carry, atol=1e-5)


def test_the_file_holds_no_critic():
    agent = tiny("CartPole-v1", **{"network.encoder.hidden": (128, 128)})
    state = agent.init(KEY)
    both = sum(x.nbytes for x in jax.tree.leaves(state.params))
    assert len(as_onnx(agent, state)[0]) < 0.7 * both


def test_the_commands_file_runs_without_jax(cli):
    cli(TRAIN, "--steps 640 --out run")
    assert "--format jax" in cli("export run --format onnx --sample", code=2).err
    cli("export run --format onnx --out policy")
    assert read("policy/summary.json")["arrays"] == {"obs": "float32[B, 4]", "action": "int32[B]"}
    obs = np.float32(np.random.default_rng(0).normal(0, 0.1, (50, 4)))
    np.save("obs.npy", obs)
    Path("play.py").write_text(
        "import sys\n"
        "sys.modules['jax'] = None\n"
        "import numpy, onnxruntime\n"
        "session = onnxruntime.InferenceSession('policy/policy.onnx')\n"
        "print(session.run(None, {'obs': numpy.load('obs.npy')})[0].tolist())\n"
    )
    agent, state = saved.load("run")
    expected = agent.policy(state)(KEY, (), obs, np.ones(50, bool))[1]
    assert finish(python("play.py"))[0].strip() == str(expected.tolist())


def test_python_exports_what_the_command_does(cli):
    cli(f"train Pendulum-v1 {TINY} --steps 64 --out run")
    agent, state = saved.load("run")
    saved.export_policy(agent, state, "own.onnx")
    saved.export_policy(agent, state, "own.jax")
    obs = np.float32([[1, 0, 0.5], [0, -1, 3]])
    expected = agent.policy(state)(jax.random.key(0), (), obs, np.ones(2, bool))[1]
    (action,) = onnxruntime.InferenceSession("own.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(action, expected, atol=1e-5)
    program = jax.export.deserialize(bytearray(Path("own.jax").read_bytes()))
    np.testing.assert_allclose(program.call(obs), expected, atol=1e-5)
    with pytest.raises(InputError, match=r"ends in \.onnx or \.jax"):
        saved.export_policy(agent, state, "own.pt")
