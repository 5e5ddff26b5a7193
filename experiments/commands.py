"""The flags that commands share, and the reading of NAME=VALUE."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from tyro.conf import Positional, Suppress, UseAppendAction, arg

from jaxrl.errors import InputError, unknown

__all__: list[str] = []

# From Python a dict, and from the command line a flag that may be repeated.
Assignments = Annotated[
    Mapping[str, Any] | Sequence[str],
    arg(metavar="NAME=VALUE", constructor=Annotated[list[str], UseAppendAction]),
]
Folder = Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")]
File = Annotated[Path | None, arg(metavar="FILE", help_behavior_hint="")]
Count = Annotated[int | None, arg(metavar="INT", help_behavior_hint="")]
RunFolder = Annotated[Positional[Path], arg(metavar="RUN_DIR")]

_INCIDENTAL = (
    *("out", "quiet", "resume", "checkpoint_seconds", "tensorboard", "log", "threads", "slots"),
    *("coordinator", "num_processes", "process_id", "distributed", "gpu", "tag"),
)


@dataclass(frozen=True, kw_only=True)
class Command:
    out: Folder = None
    """The folder to write. The command line's default is a new one under runs/."""
    seed: int = 0
    """The same seed, settings and device give the same numbers."""
    quiet: bool = True
    """Show no progress bar. The command line shows one unless it gets the flag."""

    @classmethod
    def command(cls) -> str:
        """Returns the words after `jaxrl`, such as "maze study"."""
        return re.sub(r"\B([A-Z])", r" \1", cls.__name__).lower()

    def __post_init__(self) -> None:
        require("--seed", self.seed, 0, 2**31 - 1)
        if getattr(self, "resume", False) and self.out is None:
            raise InputError("--resume needs --out, the folder of the run")
        for field in fields(self):  # from Python, no parser has checked the choices
            kind = get_args(field.type)[0] if get_origin(field.type) is Annotated else field.type
            value, choices = getattr(self, field.name), get_args(kind)
            if get_origin(kind) is Literal and value not in choices:
                raise unknown(field.name, str(value), list(filter(None, choices)))

    def flags(self) -> dict[str, Any]:
        """Returns the flags that bear on the result."""
        return {name: x for name, x in vars(self).items() if name not in _INCIDENTAL}


@dataclass(frozen=True, kw_only=True)
class Training(Command):
    steps: float = 1e6
    """Environment steps, rounded up to whole updates."""
    num_envs: Count = None
    """Environments that step together; short for --set num_envs=N."""
    set: Assignments = ()
    """Any other setting, such as gamma=0.9 or env.gravity=9. They are listed below."""
    resume: bool = False
    """Go on with the run in --out, or begin it. A larger --steps extends it."""
    checkpoint_seconds: float = 60
    """The time between checkpoints, in seconds."""
    tensorboard: bool = False
    """Also write the metrics to OUT/tensorboard. It needs the extra `tensorboard`."""
    log: Suppress[Callable[[dict[str, float]], Any] | None] = None
    """From Python: gets each row of metrics.csv as a dict, as `wandb.log` takes it."""
    coordinator: Annotated[str | None, arg(metavar="HOST:PORT", help_behavior_hint="")] = None
    """Where process 0 listens, to train in several processes."""
    num_processes: Count = None
    """How many processes there are."""
    process_id: Count = None
    """Which this one is, from 0."""
    distributed: bool = False
    """Train in several processes, where JAX finds the cluster itself: Slurm or a TPU pod."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--steps", self.steps, 1, 1e15)
        require("--checkpoint-seconds", self.checkpoint_seconds, 0, float("inf"))
        if self.tensorboard and self.out is None:
            raise InputError("tensorboard needs an `out` to write to")
        if self.tensorboard and not find_spec("tensorboardX"):
            raise InputError('--tensorboard needs the extra: pip install "PATH/jaxrl[tensorboard]"')
        given = [x is not None for x in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and not (all(given) or self.distributed):
            raise InputError("--coordinator, --num-processes and --process-id go together")
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 2**16):
                raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}")
        if self.num_processes is not None:
            require("--num-processes", self.num_processes, 1, 2**20)
            require("--process-id", self.process_id or 0, 0, self.num_processes - 1)

    def settings(self) -> dict[str, Any]:
        """Returns what `set` and `num_envs` ask for, by name."""
        return with_num_envs(self.set, self.num_envs)


def with_num_envs(given: Mapping[str, Any] | Sequence[str], num_envs: int | None) -> dict[str, Any]:
    """Returns the settings of --set, and among them that of --num-envs."""
    values = assignments("--set", given)
    if num_envs is not None and values.setdefault("num_envs", num_envs) != num_envs:
        raise InputError("--num-envs and --set num_envs disagree; give one of them")
    return values


def require(flag: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        ends = [f"{end:g}" if abs(end) < 1000 else f"{end:,.0f}" for end in (low, high)]
        raise InputError(f"{flag} must be from {ends[0]} to {ends[1]}, not {value}")


def assignments(flag: str, given: Mapping[str, Any] | Sequence[str]) -> dict[str, Any]:
    """Returns texts such as "gamma=0.9" as a dict. A dict is returned as it is."""
    if isinstance(given, Mapping):
        return dict(given)
    values = {}
    for text in given:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}")
        name = name.replace("-", "_")
        if name in values:
            raise InputError(f"{flag} gives {name} twice")
        values[name] = _value(value)
    return values


def parse_list(given: Any) -> list[Any]:
    """Returns the values of a text such as "1,2" or "(1, 2)", of a sequence, or of one number."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    text = ",".join(map(str, given)) if several else str(given)
    return _value(f"{text.strip('()[]')},")


def _value(text: str) -> Any:
    """Returns a number, true, false, none or text; or for "1,2" or "[1,2]" a list of them."""
    items = [item.strip() for item in re.split(r",(?![^\[(]*[\])])", text)]
    if len(items) > 1:
        return [_value(item) for item in items if item]
    if inside := re.fullmatch(r"[\[(](.*)[\])]", text):
        return _value(f"{inside[1]},")
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None, "null": None}.get(text.lower(), text)
