"""The algorithms by name: each is a few stages and settings of the one `Agent`."""

from typing import Any

from jaxrl.agent import Agent
from jaxrl.errors import unknown
from jaxrl.learning.optimizers import rmsprop
from jaxrl.networks import ActorCritic, Conv
from jaxrl.runtime import contracts
from jaxrl.spaces import action_size, choices, is_discrete
from jaxrl.stages.actor_critic import A2C, PPO
from jaxrl.stages.curiosity import ICM, RND
from jaxrl.stages.exploration import EpsilonArgmax
from jaxrl.stages.keep_best import KeepBest

__all__: list[str] = []

A3C_PLUS: dict[str, Any] = {
    "stages": (A2C(value_weight=0.4, entropy_weight=1.0), EpsilonArgmax(), KeepBest()),
    "optimizer": rmsprop,
    "num_envs": 16,
    "num_steps": 24,
    "n_step": 24,
    "epochs": 1,
    "minibatches": 2,
    "normalize_obs": False,
    "normalize_reward": False,
    "max_grad_norm": None,
    "rate_floor": 1.0,
}
_A2C = {"stages": (A2C(),), "num_steps": 8, "epochs": 1, "minibatches": 1, "learning_rate": 3e-3}
ALGORITHMS: dict[str, dict[str, Any]] = {
    "ppo": {"stages": (PPO(),)},
    "a2c": _A2C,
    "a3c": {**_A2C, "stale": True, "minibatches": 4, "learning_rate": 1e-3},
    "a3c++": A3C_PLUS,
}
CURIOSITIES = {"icm": ICM, "rnd": RND}


def make_agent(
    env: Any,
    env_params: Any,
    algo: str = "ppo",
    curiosity: bool | str = False,
    recurrent: bool = False,
    *,
    encoder: Any = None,
) -> Agent:
    """Returns an agent for a gymnax environment. `algo` is `ppo`, `a2c`, `a3c` or `a3c++`.

    `curiosity` adds an `ICM`, or with "rnd" an `RND`; `recurrent` adds a GRU. `encoder`, a module
    of Linen, NNX or Equinox, replaces the default `MLP()`; if it is a `Conv`, the curiosity sees
    through one too. An environment with `usual(agent)`, as Atari's, chooses its own defaults.
    """
    if algo not in ALGORITHMS:
        raise unknown("algorithm", algo, ALGORITHMS)
    contracts.environment(env)
    space = env.action_space(env_params)
    sizes = choices(space)
    continuous, gru = not (sizes or is_discrete(space)), 64 if recurrent else 0
    network = ActorCritic(action_size(space), continuous, gru=gru, choices=sizes)
    agent = Agent(env, env_params, network, **ALGORITHMS[algo])
    agent = env.usual(agent) if hasattr(env, "usual") else agent
    if encoder is not None:
        agent = agent.replace(network=agent.network.copy(encoder=encoder))
    encoder = agent.network.encoder
    if curiosity:
        name = curiosity.lower() if isinstance(curiosity, str) else "icm"
        if name not in CURIOSITIES:
            raise unknown("curiosity", name, CURIOSITIES)
        stage = CURIOSITIES[name]()
        stage = stage.replace(encoder=encoder) if isinstance(encoder, Conv) else stage
        agent = agent.replace(stages=(*agent.stages, stage))
    return agent
