"""What defines an algorithm: an environment, a network, stages, and the loop's settings."""

from collections.abc import Callable, Mapping

import optax
from flax import struct
from flax.core import FrozenDict
from jax.tree_util import Partial

from jaxrl.core.stage import Stage
from jaxrl.environment import Env
from jaxrl.networks.protocol import Network
from jaxrl.settings import setting
from jaxrl.types import EnvParams, Scalar

Optimizer = Callable[[Scalar], optax.GradientTransformation]  # of a learning rate
# Values at equal distances over the horizon, which are leaves; or a function of the steps made.
Schedule = tuple[float, ...] | Partial
NO_SETTING = {"setting": False}


class Hyperparameters(struct.PyTreeNode):
    """`env_params`, and floats outside the network, are leaves: they change without compiling."""

    env: Env = struct.field(pytree_node=False, metadata=NO_SETTING)
    env_params: EnvParams = struct.field(metadata=NO_SETTING)
    network: Network = struct.field(pytree_node=False)
    stages: tuple[Stage, ...] = struct.field(metadata=NO_SETTING)
    optimizer: Optimizer = struct.field(pytree_node=False)

    num_envs: int = setting(128, 1, static=True, help="environments that step together")
    num_steps: int = setting(32, 1, static=True, help="steps of each in a rollout")
    pause: bool = setting(False, static=True, help="an ended episode waits for the next rollout")
    normalize_obs: bool = setting(True, static=True, help="by running moments")
    normalize_reward: bool = setting(True, static=True, help="a critic learns in the returns' unit")

    gamma: float = setting(0.99, 0, 1, help="the discount for a step")
    lam: float = setting(0.95, 0, 1, help="GAE's λ")
    value_lam: float | None = setting(None, 0, 1, help="the value targets' λ, if not lam")
    n_step: int | None = setting(None, 1, static=True, help="n-step returns in place of GAE")

    epochs: int = setting(4, 1, static=True, help="passes over a rollout")
    minibatches: int = setting(8, 1, static=True, help="gradient steps in a pass")
    stale: bool = setting(False, static=True, help="each minibatch is an A3C worker")
    learning_rate: float = setting(1e-3, 0, help="the optimiser's, at the start")
    rate_floor: float = setting(0.05, 0, 1, help="the share of the rate that is left at the end")
    max_grad_norm: float | None = setting(0.5, 0, help="of the policy's gradient, or none")
    target_kl: float | None = setting(None, 0, unit="nats", help="an update ends past this change")

    scale_actions: bool | None = setting(
        None, static=True, help="a Box from ±1 to its bounds; by default for an ActorCritic"
    )
    evaluation_steps: int | None = setting(
        None, 1, help="after which an evaluation cuts an episode; by default 120,000 or more"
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
