"""Builds an agent's first state, and checks its network and stages on the way."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import rollout, spaces
from jaxrl.contracts import Method
from jaxrl.core import clocks, episode_metrics, normalization
from jaxrl.core.action_range import ActionRange
from jaxrl.core.loop import Algorithm
from jaxrl.core.normalization import Moments
from jaxrl.core.state import State
from jaxrl.core.value_scale import ValueScale
from jaxrl.distributions import Joint, Normal, TanhNormal
from jaxrl.networks import ActorCritic
from jaxrl.rollout import Batch, Envs
from jaxrl.runtime import capacity, checks, refusals, warm_start
from jaxrl.runtime.arrays import Arrays
from jaxrl.types import Tree
from jaxrl.utils import is_key


@jax.jit
def init(agent: Algorithm, key: Array, horizon: Array, start: Arrays | None = None) -> State:
    """Returns a new state, whose rate decays over `horizon` updates. It may have a warm `start`."""
    key = key if is_key(key) else jax.random.wrap_key_data(key)
    key, env_key, network_key, stages_key, pending_key = jax.random.split(key, 5)
    envs = _new_envs(agent, env_key)
    whole_actions = spaces.is_whole(agent.env.action_space(agent.env_params))
    state = State(
        key=key,
        params={"policy": {}},
        opt_states={},
        memory={},
        envs=envs,
        obs_moments=Moments.empty(),
        value_scale=ValueScale.empty(),
        updates=jnp.array(0),
        horizon=horizon,
        stopped=jnp.array(False),
        diverged=jnp.array(False),
        rounds_to_zero=jnp.array(False) if whole_actions else None,
    )
    state = _with_policy(agent, state, network_key)
    state = warm_start.of_agent(start, state) if start else state
    state, batch = _with_stages(agent, state, stages_key, start)
    refusals.uneven_minibatches(agent, batch.valid.shape[1])
    batch = jax.eval_shape(partial(checks.later_hooks, agent), state, batch)
    capacity.require(capacity.of_tree((state, batch)) / jax.device_count(), capacity.sizes(agent))
    for name, rate in agent.learning_rates(state).items():
        state.opt_states[name] = agent.optimizer(jnp.asarray(rate)).init(state.params[name])
    return _strongly_typed(_with_pending(agent, state, pending_key))


@jax.jit
def restart(agent: Algorithm, state: State) -> State:
    """Returns the state with new episodes, for environments that cannot go on with their own."""
    agent, (key, env_key, pending_key) = agent.at(state), jax.random.split(state.key, 3)
    state = state.replace(key=key, envs=_new_envs(agent, env_key))
    return _strongly_typed(_with_pending(agent, state, pending_key))


def _new_envs(agent: Algorithm, key: Array) -> Envs:
    world, size = agent.world, agent.num_envs
    envs = rollout.start(*world, key, size, agent.initial_carry(size))
    return envs.replace(clocks=clocks.start(*world, size))


def _with_policy(agent: Algorithm, state: State, key: Array) -> State:
    """Adds the network's weights, a guess at the observations' moments, and the actions' range."""
    model, space = agent.model(state), agent.env.action_space(agent.env_params)
    carry, first = state.envs.carry, state.envs.first[None]
    network, inputs = model.network, model.cast(jax.tree.map(lambda x: x[None], state.envs.obs))
    if model.structure:
        network, *_ = model.structure.arrange(network, state.envs.obs, inputs)
    with Method(agent.network, "__call__(carry, obs[T, B, ...], first[T, B], train)").blamed():
        result, params = network.init_with_output(key, carry, inputs, first, False)
    checks.network(agent.network, result, carry, first, space)

    scaled = agent.scale_actions
    if scaled is None:
        may_be_gaussian = isinstance(result[1].dist, Joint | Normal | TanhNormal)
        scaled = isinstance(network, ActorCritic) and may_be_gaussian
    return state.replace(
        params={"policy": params},
        obs_moments=normalization.first_moments(inputs, agent.normalize_obs),
        action_range=ActionRange.of_boxes(space) if scaled else None,
    )


def _with_stages(
    agent: Algorithm, state: State, key: Array, start: Arrays | None
) -> tuple[State, Batch]:
    """Adds each stage's weights and memory. Also returns the shapes of the processed batch.

    Each stage sees the batch's shapes as the earlier ones leave them. Nothing is stepped.
    """
    batch = jax.eval_shape(lambda: agent.replace(stages=()).collect(state)[1])
    batch = batch.replace(time=None) if agent.sampler else batch
    episode_metrics.of(agent.env, agent.episode_metrics, batch.info, axes=2)  # refuses a wrong name
    for stage, ctx in agent.contexts(state, key):
        params, memory = checks.init(stage, ctx, jax.tree.map(jnp.zeros_like, batch))
        memory = _strongly_typed(memory)
        if start:
            params, memory = warm_start.of_stage(start, stage, params, memory)
        if stage is agent.sampler:
            state, memory = state.replace(buffer=memory), ()
        state.params[stage.name], state.memory[stage.name] = params, memory
        ctx = dataclasses.replace(ctx, params=params, memory=memory)
        batch = jax.eval_shape(partial(checks.process, stage, ctx), batch)
    return state, batch


def _with_pending(agent: Algorithm, state: State, key: Array) -> State:
    """With `overlap`, collects the rollout that the next update learns from."""
    if not agent.overlap:
        return state
    envs, batch = agent.collect(state.replace(key=key))
    return state.replace(envs=envs, pending=batch)


def _strongly_typed(tree: Tree) -> Tree:
    """A weak type would turn strong in the first update, and the loop would compile twice."""
    return jax.tree.map(lambda x: x if is_key(x) else jnp.asarray(x, jnp.result_type(x)), tree)
