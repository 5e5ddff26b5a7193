"""Brings an older checkpoint to today's format, one format at a time, so that it plays as it did.

Nothing else in the library asks what format a checkpoint has.
"""

import inspect
import re
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl import rollout, spaces
from jaxrl.core import normalization, value_scale
from jaxrl.core.loop import Algorithm
from jaxrl.core.state import State
from jaxrl.networks.conv import channels_last
from jaxrl.runtime import first_state
from jaxrl.runtime.arrays import Arrays

# The leaves that a format lacks, and the values that do what it did.
_LACKS_1 = {r"(obs_moments|memory\..*)\.rounding": 0, "rounds_to_zero": 1}
_LACKS_2 = {
    r"action_range\.(centre|bounded)": 0,  # which it has only if the actions were scaled
    r"action_range\.radius": 1,
    r"envs\.clocks\..*|(pending|buffer|memory\..*)\.(time|cut)": 0,
}


def arrays(version: int, stored: Arrays, shapes: Arrays, agent: Algorithm) -> Arrays:
    """Returns one state's arrays, given the agent that trained it and the `shapes` of today's."""
    for step in (_from_1, _from_2)[version - 1 :]:
        stored = step(stored, shapes, agent)
    return stored


def shapes(agent: Algorithm) -> Iterator[State]:
    """Yields those of the states that an agent can play. Format 1 took all channels to be last."""
    yield jax.eval_shape(first_state.init, agent, key := jax.random.key(0), 0, None)
    with channels_last():  # `jit` would give what it has traced before
        older = jax.eval_shape(lambda: inspect.unwrap(first_state.init)(agent, key, np.int32(0)))
    yield older


def playing(stored: dict[str, object] | None, state: State) -> dict[str, object]:
    """Returns a checkpoint's `playing`, with what older formats left unsaid."""
    moments = {"normalize_obs": bool(state.obs_moments.count)} if state.updates else {}
    return {"env.critic_only": []} | (stored or {}) | moments


def _from_1(stored: Arrays, shapes: Arrays, agent: Algorithm) -> Arrays:
    found = {**stored, **_missing(_LACKS_1, stored, shapes), **_floored(stored)}
    space = rollout.on_host(agent.env) and agent.env.observation_space(agent.env_params)
    if spaces.is_discrete(space):  # a host counted such an observation from 0
        found["envs.obs"] = found["envs.obs"] + spaces.first_value(space)
    return found


def _from_2(stored: Arrays, shapes: Arrays, agent: Algorithm) -> Arrays:
    found = {**stored, **_missing(_LACKS_2, stored, shapes), **_linear_layers(stored, shapes)}
    found |= {**_value_scale(stored, agent.gamma), **_heeded(stored)}
    if "truncates" in found:
        found["rounds_to_zero"] = found.pop("truncates")
    sampler = rf"memory\.{agent.sampler.name}\b" if agent.sampler else "buffer"
    kept = (name for name in found if not name.startswith("reward_scale."))
    return {re.sub(f"^{sampler}", "buffer", name): found[name] for name in kept}


def _missing(values: dict[str, int], stored: Arrays, shapes: Arrays) -> Arrays:
    return {
        name: np.full(like.shape, value, like.dtype)
        for name, like in shapes.items()
        for pattern, value in values.items()
        if name not in stored and re.fullmatch(pattern, name)
    }


def _floored(stored: Arrays) -> Arrays:
    """Format 1 gave the observations' variance a floor of 1e-8, whatever their units."""
    variance, mean = stored["obs_moments.variance"], stored["obs_moments.mean"]
    variance = variance + 1e-8 - (normalization.RESOLUTION * mean) ** 2
    return {"obs_moments.variance": np.maximum(variance, 0)}


def _heeded(stored: Arrays) -> Arrays:
    """A reading that had never varied still counted, so it gets the least variance that does."""
    found = {}
    for name, variance in stored.items():
        if re.fullmatch(r"obs_moments\.(.*\.)?variance", name):
            rounding = normalization.rounding_of(stored[name.removesuffix("variance") + "mean"])
            found[name] = np.maximum(variance, 1.01 * rounding)
    return found


def _linear_layers(stored: Arrays, shapes: Arrays) -> Arrays:
    """An RND on pictures had no last layer, so it gets one that changes nothing."""
    found = {}
    for name, like in shapes.items():
        match = re.fullmatch(r"(params|opt_states)\.(\w+)\.(.*\.)?[23]\.linear", name)
        if match and any(x.startswith(f"params.{match[2]}.") for x in stored):
            found[name] = np.eye(*like.shape, dtype=like.dtype) * (match[1] == "params")
    return found


def _value_scale(stored: Arrays, gamma: float) -> Arrays:
    """Returns the means with which a critic that learned from scaled rewards keeps its meaning.

    They were divided by a deviation, which is the unit. If they were centred too, the level is
    that centre's discounted sum.
    """
    count, mean, variance = (
        stored[f"reward_scale.moments.{name}"] for name in ("count", "mean", "variance")
    )
    centre, square, length, centred = stored.get("reward_scale.centring", (0, 0, 0, 0))
    found: dict[str, object] = {"sums": [count, 0, 0], "means": [0, 0, 0], "largest": [0, 0]}
    found["variance"] = max(variance, (mean / 10) ** 2)
    if centred == 1:  # Any episodes that terminated then had one `length`.
        reach = value_scale.REACH[int(centre > 0)] * np.sqrt(square)
        reward = centre + reach * (1 - min(gamma, value_scale.MOST_GAMMA))
        ending = 1 / length if length else 0
        found |= {"variance": square, "largest": [0, length], "means": [reward, ending, ending]}
    scale = {f"value_scale.{name}": np.asarray(x, np.float32) for name, x in found.items()}
    if "reward_scale.steps" in stored:
        scale["envs.clocks.time"] = np.asarray(stored["reward_scale.steps"])[:, 1]
    return scale
