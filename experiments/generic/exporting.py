"""`jaxrl export`: a policy as one file that needs neither jaxrl nor the run's code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import Agent, State, spaces
from jaxrl.core import critic_only, observations
from jaxrl.experiments import saved
from jaxrl.experiments.generic import onnx
from jaxrl.experiments.generic.config import Export
from jaxrl.experiments.runs import Result, agents
from jaxrl.experiments.runs.folder import Folder
from jaxrl.types import Obs
from jaxrl.utils import from_names, named_leaves, select

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Shapes = dict[str, Any]  # trees of arrays or of their shapes, by an argument's or a result's name


def export(config: Export) -> Result:
    """Writes the policy, and returns a summary of how to call it."""
    agent, state = saved.load_for(config, {})
    with agents.closing(agent):
        data, arguments, results = as_format(agent, state, config.format, config.sample)
    folder = Folder(config, [file := f"policy.{config.format}"])
    folder.write(file, data)
    summary = {
        "file": file,
        "call": f"({', '.join(arguments)}) -> {', '.join(results)}",
        "arrays": {
            name: f"{x.dtype}[{', '.join(map(str, x.shape))}]"
            for name, x in named_leaves(arguments | results).items()
        },
        **({"platforms": list(PLATFORMS)} if config.format == "jax" else {"opset": onnx.OPSET}),
        "bytes": len(data),
    }
    return folder.finish(Result(summary, {}, agent, state))


def as_format(
    agent: Agent, state: State, format: str, sample: bool = False
) -> tuple[bytes, Shapes, Shapes]:
    return as_onnx(agent, state) if format == "onnx" else as_jax(agent, state, sample)


def _player(agent: Agent, state: State, sample: bool) -> tuple[Callable[..., Shapes], Shapes]:
    """Returns `act(key, arguments) -> results` for one environment, and those arguments' shapes.

    Trees become dicts and tuples, since JAX alone cannot name any other kind.
    """
    if getattr(agent.network, "uses_kernels", False):  # the file must run without Triton
        agent = agent.set({"network.kernels": "plain"})
    state = state.replace(buffer=None)
    like, initial = state.envs.obs, agent.initial_carry(1)
    space = agent.env.action_space(agent.at(state).env_params)
    policy, hidden = agent.policy(state, not sample), critic_only.leaves(agent.env, like)
    # The policy finds an observation's leaves by their names, whatever tree holds them.
    if hidden or not _is_plain(like):
        like = {name: x for name, x in named_leaves(like).items() if name not in hidden}

    def act(key: Array, given: Shapes) -> Shapes:
        """A batch of one, so that no network need cope with a size that is not known."""
        given = jax.tree.map(lambda x: x[None], given)
        first = given.get("first", jnp.ones(1, bool))
        carry = jax.tree.unflatten(jax.tree.structure(initial), given.get("memory", ()))
        carry, action, *_ = policy(key, select(first, initial, carry), given["obs"], first)
        memory = (
            {"memory": tuple(x[0] for x in jax.tree.leaves(carry))} if "memory" in given else {}
        )
        action = spaces.clip_action(space, jax.tree.map(lambda x: x[0], action))
        return {"action": action, **memory}

    arguments = {"obs": like}
    if memory := tuple(jax.tree.leaves(initial)):
        arguments |= {"memory": memory, "first": state.envs.first}
    return act, _each(lambda shape: shape[1:], arguments)


def as_jax(agent: Agent, state: State, sample: bool = False) -> tuple[bytes, Shapes, Shapes]:
    """Returns a serialized `jax.export` program, and the shapes of what it takes and gives."""
    act, single = _player(agent, state, sample)
    arguments = _batched(single) | (
        {"key": jax.ShapeDtypeStruct((2,), jnp.uint32)} if sample else {}
    )

    def call(*given: Any) -> Any:
        own = dict(zip(arguments, given, strict=True))
        bits, size = own.pop("key", jnp.zeros(2, jnp.uint32)), jax.tree.leaves(own)[0].shape[0]
        keys = jax.random.split(jax.random.wrap_key_data(bits, impl="threefry2x32"), size)
        found = jax.vmap(act)(keys, own)
        return (found["action"], found["memory"]) if "memory" in found else found["action"]

    program = jax.export.export(jax.jit(call), platforms=PLATFORMS)(*arguments.values())
    results = jax.eval_shape(act, jax.random.key(0), single)
    return bytes(program.serialize()), arguments, _batched(results)


def as_onnx(agent: Agent, state: State) -> tuple[bytes, Shapes, Shapes]:
    """Returns the same for an ONNX model, in which each array has a name, such as "obs/speed"."""
    act, single = _player(agent, state, sample=False)
    inputs = {k: x for name in single for k, x in named_leaves({name: single[name]}).items()}

    def flat(*given: Array) -> Shapes:
        found = act(jax.random.key(0), from_names(dict(zip(inputs, given, strict=True)), single))
        return named_leaves({"action": found["action"], "next_memory": found.get("memory")})

    results = jax.eval_shape(flat, *inputs.values())
    return onnx.convert(flat, inputs, list(results)), _batched(inputs), _batched(results)


def _batched(shapes: Shapes) -> Shapes:
    (size,) = jax.export.symbolic_shape("B")
    return _each(lambda shape: (size, *shape), shapes)


def _each(change: Callable[[tuple], tuple], shapes: Shapes) -> Shapes:
    """Returns the shapes changed, in their own order."""

    def one(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(change(x.shape), x.dtype)

    return {name: jax.tree.map(one, tree) for name, tree in shapes.items()}


def _is_plain(tree: Obs) -> bool:
    if type(tree) is dict:
        return all(isinstance(name, str) and _is_plain(x) for name, x in tree.items())
    return all(map(_is_plain, tree)) if type(tree) in (tuple, list) else observations.is_array(tree)
