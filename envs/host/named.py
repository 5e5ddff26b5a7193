"""The host environments that have names: Gymnasium's, EnvPool's, and Atari's games."""

import importlib
import warnings
from functools import partial
from typing import Annotated, Any

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from jaxrl.envs.host.bridge import Host
from jaxrl.envs.host.vector import VectorHost
from jaxrl.errors import InputError
from jaxrl.networks import Nature
from jaxrl.rollout import Batch
from jaxrl.stages.actor_critic import PPO
from jaxrl.stages.protocol import Context, Memory, Metrics, Stage

__all__: list[str] = []

Keys = Annotated[tuple[str, ...], "keys of info to pass on"]


class RewardSign(Stage):
    """Learns from each reward's sign, as Mnih et al. 2015 did. Returns stay the game's score."""

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        return ctx.memory, batch.replace(reward=jnp.sign(batch.reward)), {}


def for_atari(agent: Any) -> Any:
    """Returns the agent with the usual network, and if it is PPO that of Schulman et al. 2017."""
    network = agent.network.copy(encoder=Nature(norm=agent.network.encoder.norm), shared=True)
    stages = (RewardSign(), *agent.stages)
    agent = agent.replace(network=network, stages=stages, normalize_reward=False)
    if not isinstance(stages[1], PPO):
        return agent.set({"num_envs": 16})
    own = {"num_envs": 8, "num_steps": 128, "minibatches": 4, "learning_rate": 2.5e-4}
    return agent.set(own | {"ppo.clip": 0.1})


class Atari(VectorHost):
    """ale-py's own batch of emulators, which also prepares the frames."""

    def usual(self, agent: Any) -> Any:
        return for_atari(agent)


class EnvPool(VectorHost):
    """It takes its seed when it is made, and can reset some of its environments at once."""

    def usual(self, agent: Any) -> Any:
        return for_atari(agent) if self._is_atari else agent

    def _open(self, size: int, seed: int) -> VectorEnv:
        with warnings.catch_warnings():  # of its bounds, which are in 64 bits
            warnings.filterwarnings("ignore", ".*precision lowered")
            env = self._factory(num_envs=size, seed=seed)
            _ = env.single_observation_space, env.single_action_space, env.observation_space
        self._is_atari = "noop_max" in env.config
        return env

    def _mode_of(self, env: VectorEnv) -> AutoresetMode:
        return AutoresetMode.DISABLED

    def _restart(self, env: VectorEnv, seed: int) -> Any:
        return env.reset()

    def _reset_some(self, env: Any, done: np.ndarray) -> Any:
        return env.reset(np.flatnonzero(done).astype(np.int32))


def gymnasium(
    name: str,
    threads: int | None = None,
    info: Keys = (),
    trees: Annotated[bool, "keep a Dict or Tuple of observations as a tree"] = False,
    **own: Any,
) -> Host:
    try:
        if name.startswith("ALE/"):
            importlib.import_module("ale_py")  # which registers them
        return Host(partial(gym.make, name, **own), info, threads, trees=trees)
    except (gym.error.Error, ImportError) as error:
        advice = " Your module must be on PYTHONPATH." if isinstance(error, ImportError) else ""
        raise InputError(f"gymnasium:{name}: {error}{advice}") from error


def gymnasium_names() -> list[str]:
    return list(gym.registry)


def atari(name: str, threads: int | None = None, info: Keys = (), **own: Any) -> Host:
    from ale_py.vector_env import AtariVectorEnv

    usual: Any = {"autoreset_mode": AutoresetMode.SAME_STEP, "reward_clipping": False}
    return Atari(partial(AtariVectorEnv, name, **usual | {"num_threads": threads or 0} | own), info)


def atari_names() -> list[str]:
    from ale_py import roms

    return sorted(roms.get_all_rom_ids())


def envpool(name: str, threads: int | None = None, info: Keys = (), **own: Any) -> Host:
    import envpool

    make: Any = partial(envpool.make_gymnasium, name, num_threads=threads or 0, **own)
    return EnvPool(make, info)


def envpool_names() -> list[str]:
    import envpool

    return sorted(envpool.list_all_envs())
