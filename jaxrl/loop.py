"""The one training loop, which every algorithm and study shares. All of it is traced."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrl
from jaxrl import distributions, rollout, spaces
from jaxrl.errors import InputError
from jaxrl.fast import packing
from jaxrl.learning import (
    clocks,
    episode_metrics,
    forward,
    masks,
    minibatches,
    observations,
    schedules,
    stores,
    targets,
    update,
    warm_start,
)
from jaxrl.learning.value_scale import ValueScale
from jaxrl.rollout import Batch, Envs
from jaxrl.runtime import capacity, contracts
from jaxrl.runtime.arrays import Arrays
from jaxrl.stages.protocol import Memory, Metrics
from jaxrl.state import State
from jaxrl.utils import after, is_key, select

__all__: list[str] = []

CHECKED_TOGETHER = 2**17  # an array up to this size costs less to copy than a launch of its own


def step(agent: "jaxrl.Agent", state: State) -> tuple[State, Metrics]:
    """Collects a rollout and learns from it; or with `overlap`, from the one before."""
    envs, batch = collect(agent, state)
    if not agent.overlap:
        return learn(agent, state, envs, batch)
    new, metrics = learn(agent, state, state.envs, state.pending)
    return new.replace(envs=envs, pending=batch), metrics


def collect(agent: "jaxrl.Agent", state: State) -> tuple[Envs, Batch]:
    """Returns the environments after the state's next rollout, and that rollout."""
    agent = schedules.at(agent, state)
    return _collect(agent, stores.split(agent, state)[0], jax.random.split(state.key, 6)[1])


def learn(agent: "jaxrl.Agent", state: State, envs: Envs, batch: Any) -> tuple[State, Metrics]:
    """Lets the stages process a rollout that led to `envs`, values it, and learns from it."""
    key, _, process_key, stop_key, *update_keys = jax.random.split(state.key, 6)
    agent, (state, store) = schedules.at(agent, state), stores.split(agent, state)
    played = batch.valid
    metrics = episode_metrics.sums(agent, batch)
    moments = state.obs_moments
    if agent.normalize_obs:
        moments = moments.observe(forward.cast(agent, batch.obs), batch.valid)
    # A bonus takes its scale from the first rollout, so that one is processed by its own moments.
    seen = select(state.obs_moments.count > 0, state.obs_moments, moments)
    new = state.replace(envs=envs, obs_moments=seen)
    new, batch, stage_metrics = _process(agent, new, process_key, batch)
    new = new.replace(obs_moments=state.obs_moments)
    store, batch = _sample(agent, new, store, jax.random.fold_in(process_key, 2**32 - 1), batch)
    batch = targets.add(agent, new, jax.random.fold_in(process_key, 2**32 - 2), batch)
    all_valid = batch.valid is played and not (agent.pause or rollout.idles(agent.env))
    # Every sum over the devices comes either before the update's loop or after it.
    sums = metrics, stage_metrics, new.memory, new.value_scale, moments
    new = new.replace(params=after(sums, new.params))
    new, update_metrics = update.update(agent, new, batch, all_valid, *update_keys)

    # The moments move only now, so that acting and updating saw the same inputs.
    new = new.replace(obs_moments=moments, memory=after(update_metrics["loss"], new.memory))
    new = new.replace(key=key, updates=state.updates + 1)
    new = new.replace(truncates=jax.tree.map(jnp.zeros_like, new.truncates))  # training rounds
    stops = [contracts.stop(stage, ctx) for stage, ctx in forward.contexts(agent, new, stop_key)]
    new = new.replace(stopped=jnp.array(stops).any())

    finite = _all_finite((update_metrics["loss"], new.params, new.obs_moments))
    new = select(finite, new, state.replace(stopped=True, diverged=True))
    scheduled = {f"schedule.{name}": x for name, x in schedules.values(agent, state).items()}
    metrics = {**metrics, **stage_metrics, **update_metrics, **scheduled}
    return stores.join(select(state.stopped, state, new), store), metrics


def _collect(agent: "jaxrl.Agent", state: State, key: Array) -> tuple[Envs, Batch]:
    envs = state.envs
    like = jax.eval_shape(lambda: forward.one_step(agent, state, envs.carry, envs.obs, envs.first))

    def draw(key: Array) -> tuple[Array, Array | None]:
        return key, distributions.draw_ahead(like[1].dist, key)

    def choose(drawn: Any, own: Any, mask: Array | None) -> tuple[Array, Any]:
        (key, noise), dist, action = drawn, own, distributions.sample(own, *drawn)
        # A draw hashes the counters from 0 up, so the stages' key comes from the last.
        for stage, ctx in forward.contexts(agent, state, jax.random.fold_in(key, 2**32 - 1)):
            chosen = contracts.act(stage, dataclasses.replace(ctx, action_mask=mask), dist, action)
            if hasattr(chosen, "log_prob"):
                dist = chosen if mask is None else masks.apply(chosen, mask)
                chosen = distributions.sample(dist, key, noise if type(dist) is type(own) else None)
            elif mask is not None and chosen is not action:  # a stage may know nothing of masks
                chosen = select(own.log_prob(chosen) > -jnp.inf, chosen, action)
            action = chosen
        return action, dist

    policy = forward.policy(agent, state, choose)
    envs, batch = rollout.collect(
        agent.env,
        agent.env_params,
        policy,
        key,
        envs,
        agent.num_steps,
        pause=agent.pause,
        draw=draw,
    )
    if agent.normalize_reward and not stores.samplers(agent):
        envs, batch = clocks.count(envs, batch)
    if agent.stagger and not agent.pause and getattr(agent.env, "resets_singly", True):
        envs, batch = clocks.stagger(agent.env, agent.env_params, key, envs, batch)
    if np.any(first_action := spaces.first_value(agent.env.action_space(agent.env_params))):
        batch = batch.replace(action=batch.action - first_action)  # as the distribution counts
    return envs, batch


def _process(
    agent: "jaxrl.Agent", state: State, key: Array, batch: Batch
) -> tuple[State, Batch, Metrics]:
    """Lets each stage in turn change the batch and its memory, then measures the rewards."""
    memory: dict[str, Memory] = {}
    metrics: Metrics = {}
    for stage, ctx in forward.contexts(agent, state, key):
        memory[stage.name], batch, own = contracts.process(stage, ctx, batch)
        metrics |= update.prefixed(stage, own)
    scale = state.value_scale
    if agent.normalize_reward:
        fresh = jax.tree.map(lambda x: x[:, : agent.num_envs], batch)
        scale = scale.add(fresh, agent.gamma)
    return state.replace(memory=memory, value_scale=scale), batch, metrics


def _sample(
    agent: "jaxrl.Agent", state: State, store: stores.Store, key: Array, batch: Batch
) -> tuple[stores.Store, Batch]:
    """Returns the store, and the batch that is learned from, with its rewards scaled."""
    for stage, ctx in forward.contexts(agent, stores.join(state, store), key):
        if stage.name in store:
            memory, batch = contracts.sample_batch(stage, ctx, batch.replace(cut=None))
            store = {stage.name: memory}
    if agent.normalize_reward:
        batch = batch.replace(reward=forward.scale_rewards(agent, state, batch.reward))
    return store, batch


@jax.jit
def init(agent: "jaxrl.Agent", key: Array, horizon: Array, start: Arrays | None = None) -> State:
    """Returns a new state, whose rate decays over `horizon` updates. It may have a warm `start`."""
    key = key if is_key(key) else jax.random.wrap_key_data(key)
    key, env_key, network_key, stages_key = jax.random.split(key, 4)
    envs = _start(agent, env_key)
    carry = envs.carry
    inputs = forward.cast(agent, forward.timed(envs.obs))
    network = forward.network(agent, envs.obs)
    with contracts.blame(agent.network, "__call__(carry, obs[T, B, ...], first[T, B], train)"):
        policy_params = network.init(network_key, carry, inputs, envs.first[None], False)
    whole_actions = spaces.is_whole(agent.env.action_space(agent.env_params))
    state = State(
        key=key,
        params={"policy": policy_params},
        opt_states={},
        memory={},
        envs=envs,
        obs_moments=observations.first_moments(inputs, agent.normalize_obs),
        value_scale=ValueScale.empty(),
        updates=jnp.array(0),
        horizon=horizon,
        stopped=jnp.array(False),
        diverged=jnp.array(False),
        truncates=jnp.array(False) if whole_actions else None,
    )
    state = state.replace(action_range=forward.action_range(agent, state))
    state = warm_start.of_agent(start, state) if start else state

    # Each stage sees the batch's shape as the earlier ones leave it. Nothing is stepped.
    shapes = jax.eval_shape(lambda: _collect(agent.replace(stages=()), state, key)[1])
    shapes = shapes.replace(time=None) if stores.samplers(agent) else shapes
    episode_metrics.of(agent, shapes.info, axes=2)  # which refuses a wrong name
    for stage, ctx in forward.contexts(agent, state, stages_key):
        params, memory = contracts.init(stage, ctx, jax.tree.map(jnp.zeros_like, shapes))
        memory = _strong(memory)
        if start:
            params, memory = warm_start.of_stage(start, stage, params, memory)
        state.params[stage.name], state.memory[stage.name] = params, memory
        ctx = dataclasses.replace(
            ctx, params=params, memory=stores.split(agent, state)[0].memory[stage.name]
        )
        shapes = jax.eval_shape(partial(contracts.process, stage, ctx), shapes)[1]
    minibatches.check(agent, shapes.valid.shape[1])
    if stores.samplers(agent):
        _, shapes = jax.eval_shape(
            partial(_sample, agent), *stores.split(agent, state), key, shapes
        )
    if agent.target_kl is not None:
        _, out = jax.eval_shape(lambda: forward.one_step(agent, state, carry, envs.obs, envs.first))
        if not update.has_kl(agent, out):
            raise InputError(
                "target_kl is for a policy gradient on its own latest rollout, as ppo's"
            )
    capacity.require(capacity.of_tree((state, shapes)) / jax.device_count(), capacity.sizes(agent))
    for name, rate in update.rates(agent, 1.0).items():
        state.opt_states[name] = agent.optimizer(rate * jnp.ones(())).init(state.params[name])
    return _strong(_ahead(agent, state, env_key))


@jax.jit
def restart(agent: "jaxrl.Agent", state: State) -> State:
    """Returns the state with new episodes, for environments that cannot go on with their own."""
    agent, key = schedules.at(agent, state), jax.random.fold_in(state.key, 2**32 - 1)
    return _strong(_ahead(agent, state.replace(envs=_start(agent, key)), key))


def _start(agent: "jaxrl.Agent", key: Array) -> Envs:
    carry = agent.initial_carry(agent.num_envs)
    envs = rollout.start(agent.env, agent.env_params, key, agent.num_envs, carry)
    return envs.replace(clocks=clocks.Clocks.start(agent.env, agent.env_params, agent.num_envs))


def _ahead(agent: "jaxrl.Agent", state: State, key: Array) -> State:
    """With `overlap`, collects the rollout that the next update learns from."""
    if not agent.overlap:
        return state
    envs, batch = _collect(agent, stores.split(agent, state)[0], jax.random.fold_in(key, 2**32 - 1))
    return state.replace(envs=envs, pending=batch)


def _strong(tree: Any) -> Any:
    """A weak type would turn strong in the first update, and the loop would compile twice."""
    return jax.tree.map(lambda x: x if is_key(x) else jnp.asarray(x, jnp.result_type(x)), tree)


def _all_finite(tree: Any) -> Array:
    packed, _ = packing.pack(tree, CHECKED_TOGETHER)
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(packed)]).all()
