"""The flags of `jaxrl bench`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError, unknown
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import Count, File, Number, flag

_NAMES = ("train", "sweep", "launches")
_COMPARISONS = (
    *("bloch", "microgrid", "maze", "mario", "scaling"),
    *("start", "all", "host", "curiosity", "solve"),
)


@dataclass(frozen=True)
class Bench(Command):
    """Time training on this machine, or count a GPU's kernel launches."""

    name: Annotated[Positional[str], arg(metavar="NAME")]
    """What to measure: train, sweep or launches."""
    rounds: int = flag(5, 1, 1000)
    """How often it is timed, after a round that compiles."""
    peer_python: File = None
    """Refused here. To compare with peers, run `python -m benchmarks` in a checkout."""
    seeds: int = flag(32, 1, 100_000)
    """The runs in sweep."""
    num_envs: Count = flag(None, 1, 2**20)
    """The environments in train, in place of the workload's. It makes as many updates."""
    minutes: Number = flag(None, 0.01, 1e4)
    """Begin no further round or program after this long."""
    algo: Literal["ppo", "pqn", "dqn", "sac", "td3"] = field(default="ppo", kw_only=True)
    """The algorithm in train."""
    env: Annotated[str | None, arg(metavar="NAME")] = field(default=None, kw_only=True)
    """The environment in train, in place of the algorithm's usual one."""
    only: Annotated[tuple[str, ...], arg(metavar="NAME")] = field(default=(), kw_only=True)
    """Some of the programs of launches."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.peer_python or self.name in _COMPARISONS:
            raise InputError(
                "--peer-python and the comparisons with baselines are not installed. In a checkout "
                f"of jaxrl, run `python -m benchmarks {self.name}` with the same flags"
            )
        if self.name not in _NAMES:
            raise unknown("benchmark", self.name, _NAMES)
        if self.only and self.name != "launches":
            raise InputError("--only is for launches")
        if (self.algo != "ppo" or self.env or self.num_envs) and self.name != "train":
            raise InputError("--algo, --env and --num-envs are for train")


def chosen(kind: str, only: Collection[str], known: Collection[str]) -> list[str]:
    """Returns the names of --only, or else all that are `known`."""
    if wrong := [name for name in only if name not in known]:
        raise unknown(kind, wrong[0], known)
    return list(only or known)
