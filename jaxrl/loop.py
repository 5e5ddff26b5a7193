"""The one training loop, which every algorithm and study shares. All of it is traced."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import distributions, returns, rollout
from jaxrl.errors import InputError
from jaxrl.fast import packing
from jaxrl.learning import bootstrap, minibatches, update
from jaxrl.learning.normalization import Moments, RewardScale
from jaxrl.learning.optimizers import Descent, Optimizer, adam
from jaxrl.networks import Output
from jaxrl.networks.actor_critic import Carry
from jaxrl.rollout import Batch, Envs, Policy
from jaxrl.runtime import capacity, contracts
from jaxrl.runtime.settings import setting
from jaxrl.stages.actor_critic import PPO
from jaxrl.stages.protocol import Context, Memory, Metrics, Params, Stage
from jaxrl.utils import after, is_key, masked_mean, select

__all__: list[str] = []


class State(struct.PyTreeNode):
    """All that changes while an agent trains."""

    key: Array
    params: dict[str, Params]  # under "policy" and each stage's name, as are `opt_states`
    opt_states: dict[str, optax.OptState]
    memory: dict[str, Memory]
    envs: Envs
    obs_moments: Moments
    reward_scale: RewardScale
    updates: Array  # how many have been made
    horizon: Array  # the updates over which the rate decays; with 0 it is constant
    stopped: Array
    diverged: Array  # stopped because update number `updates + 1` was not finite, and was undone

    @property
    def progress(self) -> Array:
        """The share of the horizon that has passed, from 0 to 1. Without a horizon it is 0."""
        return jnp.minimum(self.updates, self.horizon) / jnp.maximum(self.horizon, 1)


class Loop(struct.PyTreeNode):
    """The fields of an `Agent`, and the pure functions of them."""

    env: Any = struct.field(pytree_node=False, metadata={"setting": False})
    env_params: Any = struct.field(metadata={"setting": False})
    network: nn.Module = struct.field(pytree_node=False)
    stages: tuple[Stage, ...] = struct.field(default=(PPO(),), metadata={"setting": False})
    optimizer: Optimizer = setting(adam, static=True)

    num_envs: int = setting(128, 1, static=True)
    num_steps: int = setting(32, 1, static=True)
    pause: bool = setting(False, static=True)  # an ended episode waits for the next rollout
    normalize_obs: bool = setting(True, static=True)
    normalize_reward: bool = setting(True, static=True)

    gamma: float = setting(0.99, 0, 1)
    lam: float = setting(0.95, 0, 1)
    value_lam: float | None = setting(None, 0, 1)  # the targets' λ, if not `lam`
    n_step: int | None = setting(None, 1, static=True)  # n-step returns in place of GAE

    epochs: int = setting(4, 1, static=True)
    minibatches: int = setting(8, 1, static=True)
    stale: bool = setting(False, static=True)  # each minibatch is an A3C worker
    learning_rate: float = setting(1e-3, 0)
    rate_floor: float = setting(0.05, 0, 1)  # the share of the rate left at the horizon
    max_grad_norm: float | None = setting(0.5, 0)  # of the policy's gradient alone
    target_kl: float | None = setting(None, 0)  # an update ends once the policy moves further

    def step(self, state: State) -> tuple[State, Metrics]:
        """Returns the state after one rollout and one update, and their metrics.

        A rollout may end no episode, so the metrics hold `episodes` and `return_sum`, not a mean.
        """
        key, collect_key, process_key, stop_key, *update_keys = jax.random.split(state.key, 6)
        envs, batch = self._collect(state, collect_key)
        played = batch.valid
        metrics = {
            "episodes": batch.done.sum(),
            "return_sum": jnp.where(batch.done, batch.episode_return, 0).sum(),
        }
        new, batch, stage_metrics = self._process(state.replace(envs=envs), process_key, batch)
        all_valid = batch.valid is played and not self.pause
        batch = self._value(new, batch)
        moments = new.obs_moments
        if self.normalize_obs:
            moments = moments.add(self._cast(batch.obs), batch.valid)
        # Every sum over the devices comes either before the update's loop or after it.
        sums = metrics, stage_metrics, new.memory, new.reward_scale.moments, moments
        new = new.replace(params=after(sums, new.params))
        new, update_metrics = self._update(new, batch, all_valid, *update_keys)

        # The moments move only now, so that acting and updating saw the same inputs.
        new = new.replace(obs_moments=moments, memory=after(update_metrics["loss"], new.memory))
        new = new.replace(key=key, updates=state.updates + 1)
        stops = [contracts.stop(stage, ctx) for stage, ctx in self._contexts(new, stop_key)]
        new = new.replace(stopped=jnp.array(stops).any())

        finite = _all_finite((update_metrics["loss"], new.params, new.obs_moments))
        new = select(finite, new, state.replace(stopped=True, diverged=True))
        metrics = {**metrics, **stage_metrics, **update_metrics}
        return select(state.stopped, state, new), metrics

    def _collect(self, state: State, key: Array) -> tuple[Envs, Batch]:
        envs = state.envs
        like = jax.eval_shape(lambda: self._forward_step(state, envs.carry, envs.obs, envs.first))

        def draw(key: Array) -> tuple[Array, Array | None]:
            return key, distributions.draw_ahead(like[1].dist, key)

        def choose(drawn: Any, dist: Any) -> Array:
            key, action = drawn[0], distributions.sample(dist, *drawn)
            # A draw hashes the counters from 0 up, so the stages' key comes from the last.
            for stage, ctx in self._contexts(state, jax.random.fold_in(key, 2**32 - 1)):
                action = contracts.act(stage, ctx, dist, action)
            return action

        policy = self._policy(state, choose)
        return rollout.collect(
            self.env,
            self.env_params,
            policy,
            key,
            envs,
            self.num_steps,
            pause=self.pause,
            draw=draw,
        )

    def _process(self, state: State, key: Array, batch: Batch) -> tuple[State, Batch, Metrics]:
        """Lets each stage in turn change the batch and its memory, then scales the rewards."""
        memory: dict[str, Memory] = {}
        metrics: Metrics = {}
        for stage, ctx in self._contexts(state, key):
            memory[stage.name], batch, own = contracts.process(stage, ctx, batch)
            metrics |= _prefixed(stage, own)
        scale = state.reward_scale
        if self.normalize_reward:
            fresh = jax.tree.map(lambda x: x[:, : self.num_envs], batch)
            scale = scale.add(fresh.reward, fresh.done, fresh.valid, self.gamma)
            batch = batch.replace(reward=scale.moments.scale(batch.reward))
        return state.replace(memory=memory, reward_scale=scale), batch, metrics

    def _value(self, state: State, batch: Batch) -> Batch:
        """Adds `advantage` and `target`.

        Columns that a stage has appended were played by older weights, so they are valued again.
        """

        def critic(carry: Carry, obs: Array) -> Array:
            return self._forward_step(state, carry, obs, jnp.zeros(len(obs), bool))[1].value

        last = state.envs.carry
        if batch.valid.shape[1] > self.num_envs:
            old = jax.tree.map(lambda x: x[:, self.num_envs :], batch)
            carry = jax.tree.map(lambda x: x[0], old.carry)
            later, out = self._forward(state, carry, old.obs, old.first)
            batch = batch.replace(value=batch.value.at[:, self.num_envs :].set(out.value))
            last = jax.tree.map(lambda x, more: jnp.concatenate([x, more[-1]]), last, later)
        next_values = bootstrap.next_values(critic, batch, last)

        rest = (next_values, batch.terminated, batch.truncated, self.gamma)
        if self.n_step is not None:
            target = returns.n_step(batch.reward, *rest, self.n_step)
            return batch.replace(advantage=target - batch.value, target=target)
        advantage, target = returns.gae(batch.reward, batch.value, *rest, self.lam)
        if self.value_lam is not None:
            _, target = returns.gae(batch.reward, batch.value, *rest, self.value_lam)
        return batch.replace(advantage=advantage, target=target)

    def _update(
        self, state: State, batch: Batch, all_valid: bool, shuffle_key: Array, loss_key: Array
    ) -> tuple[State, Metrics]:
        """Descends the stages' losses, `epochs` × `minibatches` times."""
        decay = 1 - (1 - self.rate_floor) * state.progress
        rows = batch.valid.size // self.minibatches
        descents = {
            name: Descent(
                self.optimizer, rate * decay, state.params[name], state.opt_states[name], rows
            )
            for name, rate in self._rates().items()
        }
        grouped = minibatches.group(batch, self.minibatches, self._keeps_columns())

        def restore(minibatch: Batch) -> Batch:
            """Makes `valid` a constant again, if it was one, so that no mean counts it."""
            valid = jnp.ones_like(minibatch.valid) if all_valid else minibatch.valid
            return minibatch.replace(valid=valid)

        def precompute(key: Array, minibatch: Batch) -> list[Any]:
            contexts = self._contexts(state, jax.random.fold_in(key, 2**32 - 1))
            return [contracts.precompute(s, ctx, restore(minibatch)) for s, ctx in contexts]

        def deal(plan: Any) -> Any:
            dealt = minibatches.take(grouped, plan[0])
            return dealt, jax.tree.map(lambda x: x[:, 0], dealt.carry), *plan[1:]

        def loss(params: dict[str, Params], turn: Any) -> tuple[Array, Metrics]:
            return self._loss(state.replace(params=params), restore(turn[0]), *turn[1:])

        places = minibatches.deal(shuffle_key, grouped, self.epochs)
        keys = jax.random.split(loss_key, places.shape[:2])
        every = jax.vmap(partial(minibatches.take, grouped))(places)
        params, opt_states, metrics = update.descend(
            loss,
            descents,
            deal,
            (places, keys, jax.vmap(jax.vmap(precompute))(keys, every)),
            stale=self.stale,
            max_grad_norm=self.max_grad_norm,
            target_kl=self.target_kl,
        )
        metrics["learning_rate"] = self.learning_rate * decay
        return state.replace(params=params, opt_states=opt_states), metrics

    def _loss(
        self, state: State, batch: Batch, carry: Carry, key: Array, precomputed: list[Any]
    ) -> tuple[Array, Metrics]:
        dropout_key, stages_key = jax.random.split(key)
        _, out = self._forward(state, carry, batch.obs, batch.first, dropout_key)
        total = jnp.zeros(())
        metrics: Metrics = {}
        for (stage, ctx), ready in zip(self._contexts(state, stages_key), precomputed, strict=True):
            ctx = dataclasses.replace(ctx, precomputed=ready)
            loss, own = contracts.loss(stage, ctx, batch, out)
            total, metrics = total + loss, metrics | _prefixed(stage, own)
        kl = masked_mean(batch.log_prob - out.dist.log_prob(batch.action), batch.valid)
        return total, {**metrics, "loss": total, "kl": kl}

    @jax.jit
    def _init(self, key: Array, horizon: Array) -> State:
        key = key if is_key(key) else jax.random.wrap_key_data(key)
        key, env_key, network_key, stages_key = jax.random.split(key, 4)
        carry = self.initial_carry(self.num_envs)
        envs = rollout.start(self.env, self.env_params, env_key, self.num_envs, carry)
        inputs = self._cast(envs.obs[None])
        with contracts.blame(self.network, "__call__(carry, obs[T, B, ...], first[T, B], train)"):
            policy_params = self.network.init(network_key, carry, inputs, envs.first[None], False)
        state = State(
            key=key,
            params={"policy": policy_params},
            opt_states={},
            memory={},
            envs=envs,
            obs_moments=Moments.empty(inputs.shape[2:]),
            reward_scale=RewardScale(jnp.zeros(self.num_envs), Moments.empty()),
            updates=jnp.array(0),
            horizon=horizon,
            stopped=jnp.array(False),
            diverged=jnp.array(False),
        )

        # Each stage sees the batch's shape as the earlier ones leave it. Nothing is stepped.
        shapes = jax.eval_shape(lambda: self.replace(stages=())._collect(state, key)[1])
        for stage, ctx in self._contexts(state, stages_key):
            params, memory = contracts.init(stage, ctx, jax.tree.map(jnp.zeros_like, shapes))
            memory = _strong(memory)
            state.params[stage.name], state.memory[stage.name] = params, memory
            ctx = dataclasses.replace(ctx, params=params, memory=memory)
            shapes = jax.eval_shape(partial(contracts.process, stage, ctx), shapes)[1]
        self._check_minibatches(shapes.valid.shape[1])
        capacity.require(capacity.of_tree((state, shapes)) / jax.device_count(), self._sizes())
        for name, rate in self._rates().items():
            state.opt_states[name] = self.optimizer(rate * jnp.ones(())).init(state.params[name])
        return _strong(state)

    @partial(jax.jit, static_argnames="updates")
    def train(
        self, state: State, updates: int, until: Array | int | None = None
    ) -> tuple[State, Metrics]:
        """Returns the state after `updates` steps of the loop, and their metrics, `[updates]`.

        Steps that would take `state.updates` past `until` are undone, and their metrics are void.
        """

        def advance(state: State, _: None) -> tuple[State, Metrics]:
            new, metrics = self.step(state)
            return new if until is None else select(state.updates < until, new, state), metrics

        return jax.lax.scan(advance, state, length=updates)

    def initial_carry(self, size: int) -> Carry:
        """Returns the network's `initial_carry(size)`, or `()` if it has no such method."""
        return self.network.initial_carry(size) if hasattr(self.network, "initial_carry") else ()

    def _check_minibatches(self, columns: int) -> None:
        if (size := self._units() // self.num_envs * columns) % self.minibatches:
            what = "num_envs, as recurrent and stale agents split by it"
            what = what if self._keeps_columns() else "num_envs × num_steps"
            what += ", with the replayed columns" * (columns > self.num_envs)
            divisors = [n for n in range(1, min(size, 4096) + 1) if size % n == 0]
            nearest = min(divisors, key=lambda n: abs(n - self.minibatches))
            raise InputError(
                f"minibatches={self.minibatches} must divide {size} ({what}); "
                f"the nearest that does is minibatches={nearest}"
            )

    # Helpers

    def _sizes(self) -> str:
        return f"num_envs={self.num_envs:,} and num_steps={self.num_steps:,}"

    def _keeps_columns(self) -> bool:
        return self.stale or bool(jax.tree.leaves(jax.eval_shape(lambda: self.initial_carry(1))))

    def _units(self) -> int:
        """Returns how many columns, or steps, the minibatches share."""
        return self.num_envs * (1 if self._keeps_columns() else self.num_steps)

    def _cast(self, obs: Array) -> Array:
        """Returns observations `[T, B, ...]` as floats, those of a `Discrete` space one-hot."""
        if obs.ndim == 2 and jnp.issubdtype(obs.dtype, jnp.integer):
            space = self.env.observation_space(self.env_params)
            if rollout.is_discrete(space):
                return jax.nn.one_hot(obs, space.n)
        return obs.astype(jnp.float32)

    def _inputs(self, state: State, obs: Array) -> Array:
        obs = self._cast(obs)
        return state.obs_moments.standardize(obs) if self.normalize_obs else obs

    def _forward(
        self, state: State, carry: Carry, obs: Array, first: Array, dropout_key: Array | None = None
    ) -> Any:
        train = dropout_key is not None
        rngs = None if dropout_key is None else {"dropout": dropout_key}
        inputs = self._inputs(state, obs)
        found = self.network.apply(state.params["policy"], carry, inputs, first, train, rngs=rngs)
        contracts.network(self.network, found, carry, first, self.env.action_space(self.env_params))
        return found

    def _forward_step(
        self, state: State, carry: Carry, obs: Array, first: Array
    ) -> tuple[Carry, Output]:
        return jax.tree.map(lambda x: x[0], self._forward(state, carry, obs[None], first[None]))

    def _policy(self, state: State, choose: Callable[[Array, Any], Array]) -> Policy:
        def policy(key: Array, carry: Carry, obs: Array, first: Array) -> Any:
            carry, out = self._forward_step(state, carry, jnp.asarray(obs), jnp.asarray(first))
            action = choose(key, out.dist)
            return carry, action, out.dist.log_prob(action), out.value

        return policy

    def _contexts(self, state: State, key: Array) -> list[tuple[Stage, Context]]:
        context = partial(
            Context,
            policy_params=state.params["policy"],
            env_steps=state.updates * float(self.num_envs * self.num_steps),
            progress=state.progress,
            action_space=self.env.action_space(self.env_params),
            inputs=partial(self._inputs, state),
        )
        return [
            (
                s,
                context(
                    jax.random.fold_in(key, i), state.params.get(s.name), state.memory.get(s.name)
                ),
            )
            for i, s in enumerate(self.stages)
        ]

    def _rates(self) -> dict[str, float]:
        rates = {s.name: getattr(s, "learning_rate", self.learning_rate) for s in self.stages}
        return rates | {"policy": self.learning_rate}


def _strong(tree: Any) -> Any:
    """A weak type would turn strong in the first update, and the loop would compile twice."""
    return jax.tree.map(lambda x: x if is_key(x) else jnp.asarray(x, jnp.result_type(x)), tree)


def _all_finite(tree: Any) -> Array:
    return jnp.array(
        [jnp.isfinite(x).all() for x in jax.tree.leaves(packing.pack(tree, 2**17)[0])]
    ).all()


def _prefixed(stage: Stage, metrics: Metrics) -> Metrics:
    return {f"{stage.name}.{name}": jnp.asarray(x) for name, x in metrics.items()}
