"""An agent's network, and its stages' contexts, at the weights and statistics of a state."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

import jaxrl
from jaxrl import spaces
from jaxrl.distributions import ActionValues, Normal, TanhNormal
from jaxrl.errors import InputError
from jaxrl.learning import critic_only, masks, observations
from jaxrl.learning.action_range import ActionRange
from jaxrl.networks import ActorCritic, Output, leaves
from jaxrl.networks.actor_critic import Carry
from jaxrl.rollout import Policy
from jaxrl.runtime import contracts
from jaxrl.stages.protocol import Context, Params, Stage
from jaxrl.state import State

__all__: list[str] = []

STATISTICS = "batch_stats"
GAUSSIANS = (Normal, TanhNormal)


def cast(agent: "jaxrl.Agent", obs: Any) -> Any:
    return observations.cast(agent.env, agent.env_params, obs)


def inputs(agent: "jaxrl.Agent", state: State, obs: Any) -> Any:
    obs = cast(agent, obs)
    return state.obs_moments.standardize(obs) if agent.normalize_obs else obs


def encoder_for(agent: "jaxrl.Agent", obs: Any, encoder: nn.Module) -> nn.Module:
    """Returns the encoder, or if it is ours and `obs` is a tree or codes, one for each leaf."""
    codes = observations.codes(agent.env, agent.env_params, obs)
    if type(encoder) not in leaves.ENCODERS or (observations.is_array(obs) and not codes):
        return encoder
    return leaves.Leaves(encoder, tuple((name, x.sizes) for name, x in codes.items()))


def network(agent: "jaxrl.Agent", obs: Any) -> nn.Module:
    """Returns the agent's network, as it is applied to such observations."""
    module = agent.network
    if not isinstance(module, ActorCritic):
        return module
    encoder = encoder_for(agent, obs, module.encoder)
    return module if encoder is module.encoder else module.copy(encoder=encoder)


def sequence(
    agent: "jaxrl.Agent",
    state: State,
    carry: Carry,
    obs: Any,
    first: Array,
    dropout_key: Array | None = None,
) -> tuple[Carry, Output]:
    return with_statistics(agent, state, carry, obs, first, dropout_key)[:2]


def with_statistics(
    agent: "jaxrl.Agent",
    state: State,
    carry: Carry,
    obs: Any,
    first: Array,
    dropout_key: Array | None,
) -> tuple[Carry, Output, dict[str, Any]]:
    """Returns the carries and the output; and in an update, which has a key, new `statistics`."""
    train, space = dropout_key is not None, agent.env.action_space(agent.env_params)
    variables, seen = state.params["policy"], inputs(agent, state, obs)
    module, own = network(agent, obs), {}
    if critic_only.declared(agent.env):
        takes = "critic_obs" in inspect.signature(module.__call__).parameters
        own, seen = {"critic_obs": seen} if takes else {}, critic_only.hide(agent.env, seen)
    run: Any = partial(module.apply, variables, carry, seen, first, train, **own)
    rngs = {"dropout": dropout_key} if train else None
    if train and statistics(state):
        found, moved = run(rngs=rngs, mutable=[STATISTICS])
    else:
        found, moved = run(rngs=rngs), {}
    contracts.network(agent.network, found, carry, first, space)
    carries, out = found
    if state.action_range is not None:
        if not isinstance(out.dist, GAUSSIANS):
            kind = type(out.dist).__name__
            raise InputError(f"scale_actions needs a Normal policy, not a {kind}")
        out = out.replace(dist=state.action_range.stretch(out.dist))
    if (legal := masks.of(agent.env, space, obs)) is not None:
        out = out.replace(dist=masks.apply(out.dist, legal))
        if isinstance(out.dist, ActionValues):
            out = out.replace(value=out.dist.best_value())
    return carries, out, moved


def statistics(state: State) -> dict[str, Any]:
    """Returns the policy's variables that its own passes move, and no optimiser."""
    variables = state.params["policy"]
    return {STATISTICS: variables[STATISTICS]} if STATISTICS in variables else {}


def one_step(
    agent: "jaxrl.Agent", state: State, carry: Carry, obs: Any, first: Array
) -> tuple[Carry, Output]:
    found = sequence(agent, state, carry, *timed((obs, first)))
    return jax.tree.map(lambda x: x[0] if jnp.ndim(x) else x, found)


def apply(
    agent: "jaxrl.Agent",
    state: State,
    params: Params,
    obs: Any,
    first: Array | None = None,
    carry: Carry = (),
) -> Output:
    """Returns the output at other weights. It is `Context.apply`."""
    if jax.tree.leaves(state.envs.carry) and (first is None or not jax.tree.leaves(carry)):
        raise InputError("the network has memory, so ctx.apply needs first[T, B] and carry[B] too")
    first = jnp.zeros(jax.tree.leaves(obs)[0].shape[:2], bool) if first is None else first
    other = state.replace(params=state.params | {"policy": params})
    return at_level(agent, state, sequence(agent, other, carry, obs, first)[1])


def scale_rewards(agent: "jaxrl.Agent", state: State, rewards: Array) -> Array:
    """Returns rewards in the losses' unit, which is the deviation of the returns."""
    return rewards / state.value_scale.unit(agent.gamma) if agent.normalize_reward else rewards


def value_level(agent: "jaxrl.Agent", state: State, time: Array | None = None) -> Any:
    """Returns what is added to a critic's output, to make it a return in that unit."""
    return state.value_scale.level(agent.gamma, time) if agent.normalize_reward else 0.0


def at_level(agent: "jaxrl.Agent", state: State, out: Output, time: Array | None = None) -> Output:
    """Returns a network's output with its values as the losses get them."""
    level = jnp.asarray(value_level(agent, state, time), out.value.dtype)
    if isinstance(out.dist, ActionValues):
        out = out.replace(dist=out.dist.replace(values=out.dist.values + level[..., None]))
    return out.replace(value=out.value + level)


def timed(tree: Any) -> Any:
    """Returns one step, `[B, ...]`, as a sequence, `[1, B, ...]`."""
    return jax.tree.map(lambda x: x[None], tree)


def differs_in_updates(agent: "jaxrl.Agent", state: State) -> bool:
    """Returns whether an update's pass is unlike acting's, by dropout or by batch statistics."""
    envs = state.envs
    program = jax.make_jaxpr(partial(sequence, agent, state, envs.carry))
    steps = timed((envs.obs, envs.first))
    return bool(statistics(state)) or "random_bits" in str(program(*steps, state.key))


def action_range(agent: "jaxrl.Agent", state: State) -> ActionRange | None:
    """Returns what `scale_actions` asks for: if left open, that of any `ActorCritic`'s Gaussian."""
    space, envs = agent.env.action_space(agent.env_params), state.envs
    if not hasattr(space, "low"):
        return None
    if (wanted := agent.scale_actions) is None:
        _, out = jax.eval_shape(lambda: one_step(agent, state, envs.carry, envs.obs, envs.first))
        wanted = isinstance(agent.network, ActorCritic) and isinstance(out.dist, GAUSSIANS)
    return ActionRange.of(space) if wanted else None


def policy(agent: "jaxrl.Agent", state: State, choose: Callable[[Any, Any, Any], Any]) -> Policy:
    """Returns the policy that plays by `choose(key, dist, mask or None) -> (action, its dist)`."""
    space = agent.env.action_space(agent.env_params)
    first_action = spaces.first_value(space)

    def policy(key: Array, carry: Carry, obs: Any, first: Array) -> Any:
        is_tree = not observations.is_array(state.envs.obs)
        obs = jax.tree.map(jnp.asarray, obs) if is_tree else jnp.asarray(obs)
        like, first = state.envs.obs, jnp.asarray(first)
        obs = contracts.observations(like, obs, first, critic_only.leaves(agent.env, like))
        carry, out = one_step(agent, state, carry, obs, first)
        legal = masks.of(agent.env, space, timed(obs))
        action, dist = choose(key, out.dist, None if legal is None else legal[0])
        log_prob = dist.log_prob(action)
        return carry, action + first_action if np.any(first_action) else action, log_prob, out.value

    return policy


def contexts(agent: "jaxrl.Agent", state: State, key: Array) -> list[tuple[Stage, Context]]:
    context = partial(
        Context,
        policy_params=state.params["policy"],
        env_steps=state.updates * float(agent.num_envs * agent.num_steps),
        progress=state.progress,
        action_space=agent.env.action_space(agent.env_params),
        inputs=partial(inputs, agent, state),
        action_range=state.action_range,
        encoder_for=partial(encoder_for, agent, state.envs.obs),
        gamma=agent.gamma,
        lam=agent.lam,
        n_step=agent.n_step,
        minibatches=agent.minibatches,
        updates=state.updates,
        apply=partial(apply, agent, state),
        scale_rewards=partial(scale_rewards, agent, state),
        value_level=value_level(agent, state),
    )
    return [
        (s, context(jax.random.fold_in(key, i), state.params.get(s.name), state.memory.get(s.name)))
        for i, s in enumerate(agent.stages)
    ]
