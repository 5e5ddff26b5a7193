"""The algorithms by name: each is a few stages and settings of the one `Agent`."""

from typing import Any, cast

import jax
import jax.numpy as jnp

from jaxrl import environment, recipes
from jaxrl.agent import Agent
from jaxrl.core.action_range import ActionRange
from jaxrl.errors import InputError, unknown
from jaxrl.networks import MLP, Actor, ActorCritic, Conv, QNetwork
from jaxrl.runtime.sizes import for_device
from jaxrl.spaces import Space, is_box, is_discrete, is_tree
from jaxrl.stages.actor_critic import A2C, PPO
from jaxrl.stages.bonus_critic import BonusCritic
from jaxrl.stages.buffer import Buffer
from jaxrl.stages.critics import TwinCritics
from jaxrl.stages.curiosity import ICM, RND, Curiosity
from jaxrl.stages.dqn import DQN
from jaxrl.stages.episodic import E3B, RIDE, Counts
from jaxrl.stages.exploration import EpsilonArgmax, EpsilonGreedy
from jaxrl.stages.keep_best import KeepBest
from jaxrl.stages.lifelong import RE3, Disagreement, NovelD
from jaxrl.stages.pqn import PQN
from jaxrl.stages.sac import SAC
from jaxrl.stages.td3 import TD3
from jaxrl.types import EnvParams
from jaxrl.updaters.optimizers import rmsprop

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
_REPLAYED = {"num_envs": 32, "num_steps": 1, "epochs": 1, "minibatches": 8, "max_grad_norm": None}
ALGORITHMS: dict[str, dict[str, Any]] = {
    "ppo": {"stages": (PPO(),)},
    "a2c": _A2C,
    "a3c": {**_A2C, "stale": True, "minibatches": 4, "learning_rate": 1e-3},
    "a3c++": A3C_PLUS,
    "pqn": {
        "stages": (PQN(), EpsilonGreedy()),
        "num_envs": 32,
        "num_steps": 32,
        "lam": 0.8,
        "epochs": 2,
        "max_grad_norm": 10.0,
        "normalize_obs": False,
    },
    "dqn": {
        **_REPLAYED,
        "stages": (DQN(), EpsilonGreedy(), Buffer()),
        "num_steps": 4,
        "minibatches": 4,
        "n_step": 3,
        "max_grad_norm": 10.0,
    },
    "sac": {**_REPLAYED, "stages": (SAC(), Buffer())},
    "td3": {**_REPLAYED, "stages": (TD3(), Buffer()), "policy_delay": 2},
}
DISCRETE, CHOICES, BOUNDED, UNBOUNDED, TREE = (
    "discrete",
    "multi-discrete",
    "bounded continuous",
    "unbounded continuous",
    "a tree",
)
_ACTIONS = {  # the rest take every kind
    "a3c++": (DISCRETE, CHOICES),
    "pqn": (DISCRETE,),
    "dqn": (DISCRETE,),
    "sac": (BOUNDED,),
    "td3": (BOUNDED,),
}
_NETWORKS: dict[str, tuple[type[ActorCritic], dict]] = {  # the rest have an `ActorCritic`
    "pqn": (QNetwork, {"encoder": MLP(activation="relu", norm="layer")}),
    "dqn": (QNetwork, {}),
    "sac": (Actor, {}),
    "td3": (Actor, {"deterministic": True}),
}
LIFELONG = {"icm": ICM, "rnd": RND, "disagreement": Disagreement, "noveld": NovelD, "re3": RE3}
EPISODIC = {"e3b": E3B, "ride": RIDE, "counts": Counts}
CURIOSITIES: dict[str, type[Curiosity]] = {**LIFELONG, **EPISODIC}


def make_agent(
    env: environment.Env,
    env_params: EnvParams,
    algo: str = "ppo",
    curiosity: bool | str = False,
    recurrent: bool = False,
    *,
    encoder: Any = None,
    recipe: str | None = None,
    steps: float = 0,
) -> Agent:
    """Returns an agent for a gymnax environment.

    - `algo` is `ppo`, `a2c`, `a3c`, `a3c++`, `pqn`, `dqn`, `sac` or `td3`.
    - `curiosity` adds an `ICM`, or the bonus that it names, such as "rnd" or "rnd*counts".
    - `recurrent` adds a GRU.
    - `encoder`, a module of Linen, NNX or Equinox, replaces the default `MLP`, in any critics too.
      If it is a `Conv`, the curiosity sees through one as well. An environment with
      `with_defaults(agent)`, such as Atari's, chooses its own.
    - `recipe` gives PPO a suite's settings: "minatar", "craftax", "navix", "brax", "playground"
      or "atari".
    - `steps` is how long it will train. On an accelerator, a long run gets more environments.
    """
    if algo not in ALGORITHMS:
        raise unknown("algorithm", algo, ALGORITHMS)
    environment.require(env)
    space = env.action_space(env_params)
    kind, own = _NETWORKS.get(algo, (ActorCritic, {}))
    network = kind.for_space(space, gru=64 if recurrent else 0, **own)
    _require_fit(algo, space)
    agent = Agent(env, env_params, network, **ALGORITHMS[algo])
    agent = env.with_defaults(agent) if hasattr(env, "with_defaults") else agent
    if encoder is not None:
        stages = (
            x.replace(critic=encoder) if isinstance(x, TwinCritics) else x for x in agent.stages
        )
        agent = agent.replace(
            network=cast(ActorCritic, agent.network).copy(encoder=encoder), stages=tuple(stages)
        )
    agent = with_curiosity(agent, curiosity)
    own = recipes.settings(recipe, algo) if recipe else {}
    agent = agent.set(own) if own else agent
    return agent.set(for_device(agent, steps)) if steps and "num_envs" not in own else agent


def with_curiosity(agent: Agent, curiosity: bool | str) -> Agent:
    return _with(agent, *curiosities(curiosity)) if curiosity else agent


def curiosities(curiosity: bool | str) -> list[Curiosity]:
    """Returns the stages that a name such as "rnd" or "rnd*counts" stands for."""
    if not curiosity:
        return []
    text = curiosity.lower() if isinstance(curiosity, str) else "icm"
    names = sorted(map(str.strip, text.split("*")), key=lambda name: name in EPISODIC)
    for name in names:
        if name not in CURIOSITIES:
            raise unknown("curiosity", name, [*CURIOSITIES, "rnd*counts"])
    if len(names) > 1 and [name in EPISODIC for name in names] != [False, True]:
        raise InputError(
            f"curiosity={text}: multiply one of {', '.join(LIFELONG)} "
            f"by one of {', '.join(EPISODIC)}"
        )
    return [CURIOSITIES[name](modulates=name != names[-1]) for name in names]


def with_bonus_critic(agent: Agent) -> Agent:
    if not any(isinstance(stage, A2C) for stage in agent.stages):
        raise InputError("bonus_critic is for ppo, a2c and a3c, whose losses read the advantages")
    return _with(agent, BonusCritic())


def _with(agent: Agent, *stages: Curiosity | BonusCritic) -> Agent:
    """Adds stages that have an encoder. They see pictures as the agent does."""
    if isinstance(encoder := getattr(agent.network, "encoder", None), Conv):
        stages = tuple(stage.replace(encoder=encoder) for stage in stages)
    last = sorted((*agent.stages, *stages), key=lambda x: isinstance(x, Buffer))
    return agent.replace(stages=tuple(last))  # a buffer may keep what the others add to info


def _require_fit(algo: str, space: Space) -> None:
    if algo not in _NETWORKS:  # a3c++ is refused by its stage, which a user may yet take out
        return
    if not is_box(space):
        kind = TREE if is_tree(space) else DISCRETE if is_discrete(space) else CHOICES
    else:  # bounds that are traced cannot be read, and are taken to be finite
        with jax.ensure_compile_time_eval():
            pinned = jnp.ravel(jnp.broadcast_to(space.low == space.high, space.shape))
            bounded = jnp.logical_or(ActionRange.of(space).bounded, pinned).all()
        kind = BOUNDED if isinstance(bounded, jax.core.Tracer) or bounded else UNBOUNDED
    if kind not in _ACTIONS[algo]:
        *others, last = (name for name in ALGORITHMS if kind in _ACTIONS.get(name, [kind]))
        raise InputError(
            f"{algo} takes {' or '.join(_ACTIONS[algo])} actions, and this environment's are "
            f"{kind}; use {', '.join(others)} or {last}"
        )
