"""What defines an algorithm, and the parts that follow from that for a state."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from flax.core import FrozenDict
from jax import Array
from jax.tree_util import Partial

from jaxrl import spaces
from jaxrl.core.model import Model
from jaxrl.core.observations import Structure
from jaxrl.core.stage import Context, Stage, overrides
from jaxrl.core.state import State
from jaxrl.core.worlds import Draw, Randomized
from jaxrl.environment import Env
from jaxrl.errors import InputError
from jaxrl.networks.protocol import Network
from jaxrl.settings import setting
from jaxrl.types import Carry, EnvParams, Scalar

Optimizer = Callable[[Scalar], optax.GradientTransformation]  # of a learning rate
# Values at equal distances over the horizon, which are leaves; or a function of the steps made.
Schedule = tuple[float, ...] | Partial
NO_SETTING = {"setting": False}


class Definition(struct.PyTreeNode):
    """An environment, a network, stages and hyperparameters."""

    env: Env = struct.field(pytree_node=False, metadata=NO_SETTING)
    env_params: EnvParams = struct.field(metadata=NO_SETTING)
    network: Network = struct.field(pytree_node=False)
    stages: tuple[Stage, ...] = struct.field(metadata=NO_SETTING)
    optimizer: Optimizer = struct.field(pytree_node=False)

    num_envs: int = setting(128, 1, static=True, help="environments that step together")
    num_steps: int = setting(32, 1, static=True, help="steps of each environment in a rollout")
    pause: bool = setting(False, static=True, help="an ended episode waits for the next rollout")
    normalize_obs: bool = setting(True, static=True, help="standardize the observations")
    normalize_reward: bool = setting(True, static=True, help="scale the values to the rewards")

    gamma: float = setting(0.99, 0, 1, help="the discount for a step")
    lam: float = setting(0.95, 0, 1, help="GAE's λ")
    value_lam: float | None = setting(None, 0, 1, help="the value targets' λ, if not lam")
    n_step: int | None = setting(None, 1, static=True, help="n-step returns in place of GAE")

    epochs: int = setting(4, 1, static=True, help="passes over a rollout")
    minibatches: int = setting(8, 1, static=True, help="gradient steps in a pass")
    stale: bool = setting(False, static=True, help="each minibatch is an A3C worker")
    learning_rate: float = setting(1e-3, 0, help="the optimiser's rate at the start")
    rate_floor: float = setting(0.05, 0, 1, help="the share of the rate that is left at the end")
    max_grad_norm: float | None = setting(
        0.5, 0, help="the policy's gradient is clipped to this norm"
    )
    target_kl: float | None = setting(
        None, 0, unit="nats", help="an update ends once its kl passes this"
    )

    scale_actions: bool | None = setting(
        None, static=True, help="map ±1 to a Box's bounds; by default for an ActorCritic"
    )
    evaluation_steps: int | None = setting(
        None, 1, help="steps after which evaluation cuts an episode; by default 120,000 or more"
    )
    episode_metrics: tuple[str, ...] | None = setting(
        None,
        static=True,
        help="keys of info to average over episodes' ends; by default its numbers",
    )
    overlap: bool = setting(
        False, static=True, help="a host environment steps on during each update"
    )
    stagger: bool = setting(
        True, static=True, help="cut one early episode, so that they end out of step"
    )
    policy_delay: int = setting(
        1, 1, 16, static=True, help="gradient steps for each that moves the policy"
    )
    # Whether the gradient step that passes `target_kl` is still made, and is the last.
    crosses_kl: bool = struct.field(pytree_node=False, default=False, metadata=NO_SETTING)
    # By the setting's name. `Agent.set` writes them.
    schedules: Mapping[str, Schedule] = struct.field(default=FrozenDict(), metadata=NO_SETTING)
    draws: Mapping[str, Draw] = struct.field(default=FrozenDict(), metadata=NO_SETTING)

    @property
    def world(self) -> tuple[Env, EnvParams]:
        """What is reset and stepped: the environment, with any `draws` made for each episode."""
        return Randomized(self.env, self.draws) if self.draws else self.env, self.env_params

    @property
    def sampler(self) -> Stage | None:
        """The stage that has `sample_batch`, such as a `Buffer`. There is at most one."""
        return next((stage for stage in self.stages if overrides(stage, "sample_batch")), None)

    @property
    def whole_columns(self) -> bool:
        """Whether minibatches keep each environment's steps together, and in order."""
        if self.stale or self.sampler or any(stage.whole_columns for stage in self.stages):
            return True
        return bool(jax.tree.leaves(jax.eval_shape(lambda: self.initial_carry(1))))

    def minibatch_units(self, columns: int) -> int:
        """Returns how many whole columns, or else steps, the minibatches share."""
        return columns if self.whole_columns else columns * self.num_steps

    def initial_carry(self, size: int) -> Carry:
        """Returns the network's `initial_carry(size)`, or `()` if it has no such method."""
        return self.network.initial_carry(size) if hasattr(self.network, "initial_carry") else ()

    def updates_for(self, steps: float) -> int:
        """Returns how many updates it takes to make at least `steps` environment steps."""
        size = self.num_envs * self.num_steps
        if not 0 <= steps / size < 2**31 - 1:
            raise InputError(f"steps must be from 0 to {size * 2.0**31:.3g}, not {steps:g}")
        return math.ceil(steps / size)

    def elapsed(self, state: State) -> tuple[Array, Array]:
        """Returns the environment steps made, and their share of the horizon; 0 without one."""
        progress = jnp.minimum(state.updates, state.horizon) / jnp.maximum(state.horizon, 1)
        return state.updates * float(self.num_envs * self.num_steps), progress

    def learning_rates(self, state: State) -> dict[str, Scalar]:
        """Returns that of the policy and of each stage. One with a schedule does not decay too."""
        decay, rates = 1 - (1 - self.rate_floor) * self.elapsed(state)[1], {}
        for name, owner in [("policy", self), *((stage.name, stage) for stage in self.stages)]:
            if owner is self or not hasattr(owner, "learning_rate"):
                setting, rate = "learning_rate", self.learning_rate
            else:
                setting, rate = f"{name}.learning_rate", owner.learning_rate
            rates[name] = rate * (1 if setting in self.schedules else decay)
        return rates

    def model(self, state: State) -> Model:
        """Returns the network with the state's weights and statistics."""
        env, obs = self.env, state.envs.obs
        is_floats = hasattr(obs, "dtype") and jnp.issubdtype(obs.dtype, jnp.floating)
        plain = is_floats and not (getattr(env, "mask_of", None) or getattr(env, "critic_only", ()))
        first_action = spaces.first_value(env.action_space(self.env_params))
        unit, level = 1.0, 0.0
        if self.normalize_reward:  # a critic's output v stands for the return unit · (level + v)
            unit = state.value_scale.unit(self.gamma)
            level = state.value_scale.level(self.gamma, None if self.sampler else 0.0)
        return Model(
            network=self.network,
            recurrent=bool(jax.tree.leaves(state.envs.carry)),
            params=state.params["policy"],
            structure=None if plain else Structure(env, self.env_params),
            standardize=state.obs_moments.standardizer() if self.normalize_obs else None,
            action_range=state.action_range,
            first_action=first_action if any(map(np.any, jax.tree.leaves(first_action))) else None,
            value_unit=unit,
            value_level=level,
        )

    def contexts(self, state: State, key: Array, hook: str = "") -> list[tuple[Stage, Context]]:
        """Returns each stage that has the `hook`, or else every stage, with its context."""
        chosen = [(i, x) for i, x in enumerate(self.stages) if not hook or overrides(x, hook)]
        if not chosen:
            return []
        model, (env_steps, progress) = self.model(state), self.elapsed(state)
        context = partial(
            Context,
            policy_params=model.params,
            env_steps=env_steps,
            progress=progress,
            action_space=self.env.action_space(self.env_params),
            inputs=model.inputs,
            action_range=state.action_range,
            encoder_for=partial(model.encoder_for, state.envs.obs),
            gamma=self.gamma,
            lam=self.lam,
            n_step=self.n_step,
            minibatches=self.minibatches,
            updates=state.updates,
            apply=model.output,
            scale_rewards=model.scale_rewards,
            value_level=model.value_level,
            activations=model.activations,
        )
        memory = state.memory
        if hook in ("sample_batch", "prioritize"):
            memory = {stage.name: state.buffer for _, stage in chosen}
        return [
            (x, context(jax.random.fold_in(key, i), state.params.get(x.name), memory.get(x.name)))
            for i, x in chosen
        ]
