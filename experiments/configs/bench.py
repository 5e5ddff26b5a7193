"""The flags of `jaxrl bench`."""

from dataclasses import dataclass

from jaxrl.experiments.configs.shared import Command, File, require

__all__ = ["BenchBloch", "BenchMicrogrid", "BenchSweep", "BenchTrain"]


@dataclass(frozen=True, kw_only=True)
class Bench(Command):
    rounds: int = 7
    """How many times each contender is timed, in turn."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--rounds", self.rounds, 1, 1000)


@dataclass(frozen=True)
class BenchTrain(Bench):
    """Time PPO on CartPole-v1 beside rejax."""

    peer_python: File = None
    """The Python of an environment that has rejax. Without it only jaxrl is timed."""
    updates: int = 32
    """Updates of 65,536 steps in each timing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--updates", self.updates, 1, 10_000)


@dataclass(frozen=True)
class BenchSweep(Bench):
    """Time a sweep of small CartPole agents beside the same runs one after another."""

    seeds: int = 64
    """How many runs."""
    processes: bool = False
    """Also time, once, a process for each run, as many at a time as there are cores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--seeds", self.seeds, 1, 100_000)


@dataclass(frozen=True)
class BenchMicrogrid(Bench):
    """Time the microgrid alone, with observations and random actions."""

    num_envs: int = 1024
    """Environments that step together."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--num-envs", self.num_envs, 1, 2**20)


@dataclass(frozen=True)
class BenchBloch(Bench):
    """Time the Bloch simulator's fast path beside its plain scan."""

    pulses: int = 64
    """How many the fast path takes at once."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--pulses", self.pulses, 1, 4096)
