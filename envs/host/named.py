"""The host environments that have names: Gymnasium's, EnvPool's, and Atari's games."""

import importlib
import warnings
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from jaxrl.envs.host.atari import FRAME_SKIP, MACHADO, MAX_FRAMES, Atari, Protocol
from jaxrl.envs.host.bridge import Host
from jaxrl.envs.host.vector import VectorHost
from jaxrl.errors import InputError
from jaxrl.types import Info, Obs

Keys = Annotated[tuple[str, ...], "keys of info to pass on"]


class EnvPool(VectorHost):
    """It takes its seed when it is made, and can reset some of its environments at once."""

    def _open(self, size: int, seed: int) -> VectorEnv:
        with warnings.catch_warnings():  # of its bounds, which are in 64 bits
            warnings.filterwarnings("ignore", ".*precision lowered")
            env = self._factory(num_envs=size, seed=seed)
            _ = env.single_observation_space, env.single_action_space, env.observation_space
        return env

    def _mode_of(self, env: VectorEnv) -> AutoresetMode:
        return AutoresetMode.DISABLED

    def _restart(self, env: VectorEnv, seed: int) -> tuple[Obs, Info]:
        return env.reset()

    def _reset_some(self, env: Any, done: np.ndarray) -> tuple[Obs, Info]:
        return env.reset(np.flatnonzero(done).astype(np.int32))


class EnvPoolAtari(Atari, EnvPool):
    """Atari's games in EnvPool's emulators."""


def gymnasium(
    name: str,
    threads: int | None = None,
    info: Keys = (),
    trees: Annotated[bool | None, "false flattens a Dict or Tuple of observations"] = None,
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


def atari(
    name: str,
    threads: int | None = None,
    info: Keys = (),
    protocol: Protocol = "machado",
    episodic_life: bool = False,
    life_loss_info: bool = False,  # ale-py's second way to end an episode at a lost life
    **own: Any,
) -> Host:
    from ale_py.vector_env import AtariVectorEnv

    defaults: Any = {"autoreset_mode": AutoresetMode.SAME_STEP, "num_threads": threads or 0}
    if protocol == "machado":
        defaults |= MACHADO | {"frameskip": FRAME_SKIP, "max_num_frames_per_episode": MAX_FRAMES}
        defaults |= {"noop_max": 0}
    make = partial(AtariVectorEnv, name, **defaults | own | {"reward_clipping": False})
    return Atari(make, info, episodic_life or life_loss_info)


def atari_names() -> list[str]:
    from ale_py import roms

    return sorted(roms.get_all_rom_ids())


def envpool(
    name: str,
    threads: int | None = None,
    info: Keys = (),
    protocol: Protocol = "machado",
    **own: Any,
) -> Host:
    import envpool

    make: Callable = partial(envpool.make_gymnasium, name, num_threads=threads or 0)
    if not hasattr(envpool.make_spec(name).config, "noop_max"):  # which only Atari's games have
        return EnvPool(partial(make, **own), info)

    if protocol == "machado":
        steps = MAX_FRAMES // own.get("frame_skip", FRAME_SKIP)
        own = MACHADO | {"frame_skip": FRAME_SKIP, "max_episode_steps": steps, "noop_max": 1} | own
    if own.get("noop_max", 1) < 1:
        raise InputError(f"env.noop_max={own['noop_max']} crashes EnvPool; its least is 1")
    whole_games = own | {"episodic_life": False, "reward_clip": False}
    return EnvPoolAtari(partial(make, **whole_games), info, bool(own.get("episodic_life")))


def envpool_names() -> list[str]:
    import envpool

    return sorted(envpool.list_all_envs())
