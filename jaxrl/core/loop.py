"""The one training loop, which every algorithm and study shares. All of it is traced."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import distributions, returns, rollout
from jaxrl.core import (
    acting,
    bootstrap,
    clocks,
    episode_metrics,
    parts,
    priorities,
    rewriting,
    schedules,
)
from jaxrl.core.definition import Definition
from jaxrl.core.minibatches import Epochs
from jaxrl.core.normalization import LeafMoments, Moments
from jaxrl.core.objective import Objective
from jaxrl.core.stage import prefixed
from jaxrl.core.state import State
from jaxrl.core.updater import OptimizerStep, Problem, Updater
from jaxrl.fast import packing
from jaxrl.rollout import Batch, Envs
from jaxrl.types import Metrics
from jaxrl.utils import after, select, typed_as

CHECKED_TOGETHER = 2**17  # an array up to this size costs less to copy than a launch of its own


class Keys(NamedTuple):
    """An update's random keys, all split from the state's."""

    next: Array
    collect: Array
    process: Array
    stop: Array
    shuffle: Array
    loss: Array
    sample: Array
    estimate: Array
    stagger: Array
    rewrite: Array
    prioritize: Array

    @classmethod
    def split(cls, key: Array) -> Self:
        return cls(*jax.random.split(key, len(cls._fields)))


class Algorithm(Definition):
    """The pure half of an `Agent`: functions from one `State` to the next."""

    def step(self, state: State) -> tuple[State, Metrics]:
        """Returns the state after one rollout and one update, and their metrics.

        A rollout may end no episode, so the metrics hold `episodes` and `return_sum`, not a mean.
        """
        now = self.at(state)
        envs, played = now.collect(state)
        if self.overlap and state.pending:  # learn from the rollout before, and keep this one
            new, metrics = now.learn(state, state.envs, state.pending)
            return new.replace(envs=envs, pending=played), metrics
        return now.learn(state, envs, played)

    def learn(self, state: State, envs: Envs, played: Batch) -> tuple[State, Metrics]:
        """Returns the state after learning from a rollout that led to `envs`."""
        keys, moments = Keys.split(state.key), self._observe(state, played)
        new, batch, metrics = self._process(state.replace(envs=envs), played, moments, keys.process)
        new, batch = self._sample(new, batch, keys.sample)
        batch = self._estimate_advantages(new, batch, keys.estimate)
        new, losses, priority = self._update(new, batch, played, keys, (metrics, moments))
        for stage, ctx in self.contexts(new, keys.rewrite, "rewrite"):
            new, own = rewriting.apply(stage, ctx, new, batch, self.optimizer)
            metrics |= own
        # The observations' moments move last, so that acting and updating saw the same inputs.
        new = self._commit(state, new.replace(obs_moments=moments), losses, keys)
        if priority is not None:  # a buffer's writes are not undone, so this one waits till now
            ((stage, ctx),) = self.contexts(new, keys.prioritize, "prioritize")
            batch = batch.replace(valid=batch.valid & (new.updates > state.updates))
            new = new.replace(
                buffer=stage.prioritize(ctx, batch, priority.reshape(batch.valid.shape))
            )
        return new, metrics | losses

    def collect(self, state: State) -> tuple[Envs, Batch]:
        """Returns the environments after the state's next rollout, and that rollout."""
        keys, model, envs = Keys.split(state.key), self.model(state), state.envs
        like = jax.eval_shape(model.step, envs.carry, envs.obs, envs.first)[1].dist
        draw: Callable = partial(distributions.draw_ahead, like)
        if explorers := self.contexts(state, state.key, "act"):
            draw, policy = acting.through(explorers, model, draw)
        else:
            policy = model.policy(lambda drawn, dist, _: (distributions.sample(dist, drawn), dist))
        world = self.world
        envs, batch = rollout.collect(
            *world, policy, keys.collect, envs, self.num_steps, pause=self.pause, draw=draw
        )
        if getattr(self.network, "large_carry", False):  # the compiler then stores none of the rest
            batch = batch.replace(carry=jax.tree.map(lambda x: x[None], state.envs.carry))
        if self.normalize_reward and not self.sampler:
            envs, batch = clocks.count(envs, batch)
        if self.stagger and not self.pause:
            envs, batch = clocks.stagger(*world, keys.stagger, envs, batch)
        if model.first_action is not None:  # the losses count actions from 0
            batch = batch.replace(
                action=jax.tree.map(jnp.subtract, batch.action, model.first_action)
            )
        return envs, batch

    def _observe(self, state: State, played: Batch) -> Moments | LeafMoments:
        """Returns the observations' moments with this rollout's."""
        if not self.normalize_obs:
            return state.obs_moments
        return state.obs_moments.observe(self.model(state).cast(played.obs), played.valid)

    def _process(
        self, state: State, batch: Batch, moments: Moments | LeafMoments, key: Array
    ) -> tuple[State, Batch, Metrics]:
        """Lets each stage in turn change the batch and its memory, then measures the rewards."""
        metrics = episode_metrics.sums(self.env, self.episode_metrics, batch)
        # Before the first rollout the moments are a guess, from which no bonus may take its scale.
        moments = select(state.obs_moments.count > 0, state.obs_moments, moments)
        memory, scale = dict(state.memory), state.value_scale
        for stage, ctx in self.contexts(state.replace(obs_moments=moments), key, "process"):
            new, batch, own = stage.process(ctx, batch)
            memory[stage.name] = typed_as(ctx.memory, new)
            metrics |= prefixed(stage, own)
        if self.normalize_reward:  # a stage may have appended old columns
            scale = scale.add(jax.tree.map(lambda x: x[:, : self.num_envs], batch), self.gamma)
        return state.replace(memory=memory, value_scale=scale), batch, metrics

    def _sample(self, state: State, batch: Batch, key: Array) -> tuple[State, Batch]:
        """Swaps the rollout for a replay buffer's sample, if a stage has one."""
        for stage, ctx in self.contexts(state, key, "sample_batch"):
            buffer, batch = stage.sample_batch(ctx, batch.replace(cut=None))
            state = state.replace(buffer=buffer)
        return state, batch

    def _estimate_advantages(self, state: State, batch: Batch, key: Array) -> Batch:
        """Returns the batch in the values' unit, with its `advantage` and `target`.

        Where no loss reads those, as in DQN, the compiler drops all of this.
        """
        model, fresh_columns = self.model(state), 0 if self.sampler else self.num_envs
        values, next_values = bootstrap.values(model, batch, state.envs.carry, fresh_columns)
        rewards, ends = model.scale_rewards(batch.reward), (batch.terminated, batch.truncated)
        if batch.time is not None:  # a potential, which is 0 unless episodes end at one length
            rewards += state.value_scale.deadline_term(self.gamma, batch.time, batch.terminated)
        if self.n_step is None:
            gae = partial(returns.gae, rewards, values, next_values, *ends, self.gamma)
            advantage, target = gae(self.lam)
            target = target if self.value_lam is None else gae(self.value_lam)[1]
        else:
            target = returns.n_step(rewards, next_values, *ends, self.gamma, self.n_step)
            advantage = target - values
        batch = batch.replace(reward=rewards, value=values, advantage=advantage, target=target)
        for stage, ctx in self.contexts(state, key, "estimate"):
            batch = stage.estimate(dataclasses.replace(ctx, next_values=next_values), batch)
        return batch

    def _update(
        self, state: State, batch: Batch, played: Batch, keys: Keys, wait_for: object
    ) -> tuple[State, Metrics, Array | None]:
        """Descends the stages' losses, which `Objective` sums, `epochs` × `minibatches` times.

        The third result is each step's priority, if a buffer has asked for those.
        """
        # This changes no number. It only orders the all-reduces of several CPU devices.
        params = after((wait_for, state.memory, state.value_scale), state.params)
        state, rates = state.replace(params=params), self.learning_rates(state)
        # Steps are invalid where an environment waits, or where a stage has replaced `valid`.
        may_wait = self.pause or getattr(self.env, "idles", False)
        all_valid = not may_wait and batch.valid is played.valid
        contexts = self.contexts(state, keys.loss)
        objective = Objective(state, self.model(state), contexts, not self.sampler, all_valid)
        steps = {name: OptimizerStep(self.optimizer, rate) for name, rate in rates.items()}
        steps["policy"] = steps["policy"]._replace(max_grad_norm=self.max_grad_norm)
        limit = self.target_kl, self.crosses_kl
        problem = Problem(objective.loss, objective.after_step, steps, *limit)
        epochs = self.minibatches_of(state, batch, keys).with_precomputed(objective.precompute)
        trained, losses = self.updater(problem, objective.start(epochs), epochs)
        scheduled = {f"schedule.{name}": x for name, x in self._scheduled(state).items()}
        metrics = losses | scheduled | {"learning_rate": jnp.asarray(rates["policy"])}
        return objective.finish(trained), metrics, trained.memory.get(priorities.SLOT)

    def _commit(self, old: State, new: State, losses: Metrics, keys: Keys) -> State:
        """Returns the `new` state; or the `old`, if it had stopped or the update was not finite."""
        new = new.replace(
            key=keys.next,
            updates=old.updates + 1,
            memory=after(losses["loss"], new.memory),
            rounds_to_zero=jax.tree.map(jnp.zeros_like, new.rounds_to_zero),
        )
        stops = [stage.stop(ctx) for stage, ctx in self.contexts(new, keys.stop, "stop")]
        checked = packing.pack((losses["loss"], new.params, new.obs_moments), CHECKED_TOGETHER)
        finite = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(checked)]).all()
        new = new.replace(stopped=jnp.array(stops, bool).any())
        new = _undo(~finite, new, old.replace(stopped=True, diverged=True))
        return _undo(old.stopped, new, old)

    @partial(jax.jit, static_argnames="updates")
    def train(
        self, state: State, updates: int, until: Array | int | None = None
    ) -> tuple[State, Metrics]:
        """Returns the state after `updates` steps of the loop, and their metrics, `[updates]`.

        Steps that would take `state.updates` past `until` are undone, and their metrics are void.
        """

        def advance(packed: State, _: None) -> tuple[State, Metrics]:
            old = packing.unpack(packed)
            late = False if until is None else old.updates >= until
            new, metrics = self.step(old.replace(stopped=old.stopped | late))
            return _pack(new.replace(stopped=jnp.where(late, old.stopped, new.stopped))), metrics

        packed, metrics = jax.lax.scan(advance, _pack(state), length=updates)
        return packing.unpack(packed), metrics

    @property
    def updater(self) -> Updater:
        """What takes the gradient steps. `Agent` chooses it."""
        raise NotImplementedError

    def at(self, state: State) -> Self:
        """Returns the algorithm with each scheduled setting at its value for the next update."""
        return parts.write(self, self._scheduled(state)) if self.schedules else self

    def _scheduled(self, state: State) -> dict[str, Array]:
        return {k: schedules.value(x, *self.elapsed(state)) for k, x in self.schedules.items()}

    def minibatches_of(self, state: State, batch: Batch, keys: Keys) -> Epochs:
        """Returns the update's minibatches. A buffer's sample is in a random order already."""
        shuffle_key, shape = None if self.sampler else keys.shuffle, (self.epochs, self.minibatches)
        return Epochs.of(batch, shape, self.whole_columns, state.updates, shuffle_key, keys.loss)


def _undo(flag: Array, new: State, old: State) -> State:
    """Returns the `old` state if `flag` is set. The buffer, never copied, keeps its writes."""
    chosen = select(flag, _pack(old.replace(buffer=None)), _pack(new.replace(buffer=None)))
    return packing.unpack(chosen).replace(buffer=new.buffer)


def _pack(state: State) -> State:
    """Joins small weights as the updater does, so that XLA need not part them between updates."""
    params, opt_states, memory = (
        {name: packing.pack_dicts(x) for name, x in each.items()}
        for each in (state.params, state.opt_states, state.memory)
    )
    return state.replace(params=params, opt_states=opt_states, memory=memory)
