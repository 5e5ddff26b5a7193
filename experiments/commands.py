"""What commands share, and what a study tells the shared code. It needs no JAX."""

import functools
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from tyro.conf import Suppress, arg

from jaxrl.errors import InputError, refuse_url, unknown
from jaxrl.experiments.flags import (
    CHOSEN,
    Assignments,
    Count,
    Folder,
    Steps,
    flag,
    require,
    schedules,
    with_num_envs,
)
from jaxrl.experiments.runs import notices


@dataclass(frozen=True)
class Study:
    """A folder's commands. Its functions are named, as "module:function", and imported on use."""

    package: str
    commands: Mapping[type["Command"], str]  # each config's function, which returns a `Result`
    settings: str | None = None  # () -> {config: {name: (default, help)}}, for `--help`
    make: str | None = None  # (env, env_params, record) -> the agent of its training command
    evaluate: str | None = None  # (config, record) -> `jaxrl evaluate`'s result, if not the usual

    def resolve(self, function: str) -> Callable:
        return pkgutil.resolve_name(f"{self.package}.{function}")

    def export(self, name: str) -> Callable:
        """Returns a command's function by its name. It is the package's `__getattr__`."""
        for function in self.commands.values():
            if function.endswith(f":{name}"):
                return self.command(function)
        raise AttributeError(f"module {self.package!r} has no attribute {name!r}")

    def command(self, function: str) -> Callable:
        """Returns a command's function, which keeps its warnings for its summary."""
        return _with_notices(self.resolve(function), self.package)


@functools.cache
def _with_notices(function: Callable, package: str) -> Callable:
    command = notices.collected()(function)
    command.__module__ = package  # which is where pickle must find it
    return command


@dataclass(frozen=True, kw_only=True)
class Command:
    out: Folder = None
    """The folder to write. The command line's default is a new one under runs/."""
    seed: int = flag(0, 0, 2**31 - 1)
    """The same seed, settings and device give the same numbers."""
    quiet: bool = True
    """Show no progress bar. The command line shows one unless it gets the flag."""

    inputs: ClassVar[tuple[str, ...]] = ()  # the flags that name users' files or folders
    incidental: ClassVar[tuple[str, ...]] = ("out", "quiet", "resume")  # no bearing on the result
    shaping: ClassVar[tuple[str, ...]] = ()  # those that choose other defaults for the settings
    rivals: ClassVar[Mapping[str, str]] = {}  # with --config, typing one outdates the other
    reserved: ClassVar[Mapping[str, str]] = {}  # settings that --set may not give, and why
    extending: ClassVar[tuple[str, ...]] = ("steps",)  # the flags that --resume may raise
    noted: ClassVar[tuple[str, ...]] = ()  # what its config.json holds besides flags and settings

    @classmethod
    def command(cls) -> str:
        """Returns the words after `jaxrl`: a space goes before each capital of the class's name."""
        return re.sub(r"\B([A-Z])", r" \1", cls.__name__).lower()

    @classmethod
    def listed(cls) -> dict[str, list[Any]]:
        """Returns the default and the help of each setting, as `cli.listing` wrote them."""
        for kind in cls.__mro__:
            package = kind.__module__.rpartition(".")[0]
            if package and (file := resources.files(package) / "settings.json").is_file():
                return json.loads(file.read_text("utf-8")).get(kind.__name__, {})
        return {}

    def __post_init__(self) -> None:
        if getattr(self, "resume", False) and self.out is None:
            raise InputError("--resume needs --out, the folder of the run")
        refuse_url(self.out or "")
        for field in fields(self):  # from Python, no parser has checked the choices
            kind = get_args(field.type)[0] if get_origin(field.type) is Annotated else field.type
            value, choices = getattr(self, field.name), get_args(kind)
            if get_origin(kind) is Literal and value not in choices:
                raise unknown(field.name, str(value), list(filter(None, choices)))
            if "range" in field.metadata and value is not None:
                require(f"--{field.name.replace('_', '-')}", value, *field.metadata["range"])
        if taken := sorted(self.reserved.keys() & self.settings().keys()):
            raise InputError(f"--set {taken[0]}: {self.reserved[taken[0]]}")

    def cpu_devices(self) -> int:
        """Returns into how many devices the command line may split a CPU, at one for a core."""
        return 1

    def flags(self) -> dict[str, Any]:
        """Returns the flags that bear on the result."""
        return {name: x for name, x in vars(self).items() if name not in self.incidental}

    def settings(self) -> dict[str, Any]:
        """Returns what any `set`, `num_envs` and `schedule` ask for, by name."""
        values = with_num_envs(getattr(self, "set", ()), getattr(self, "num_envs", None))
        planned = schedules(getattr(self, "schedule", ()))
        if both := sorted(values.keys() & planned.keys()):
            raise InputError(f"{both[0]} may have --set or --schedule, but not both")
        return values | planned

    def code(self) -> list[Any]:
        """Returns the values of the flags that may be the user's own code."""
        return [getattr(self, name, None) for name in CHOSEN]


@dataclass(frozen=True, kw_only=True)
class Training(Command):
    steps: Steps = flag(None, 1, 1e15)
    """Environment steps, rounded up to whole updates. By default 1e6, and at least 2,500 for each
    environment."""
    num_envs: Count = None
    """Environments that step together; short for --set num_envs=N."""
    set: Assignments = ()
    """Any other setting, such as gamma=0.9 or env.gravity=9. --help lists them."""
    schedule: Annotated[Assignments, arg(metavar="NAME=START:END")] = ()
    """A float that goes linearly over the training, such as ppo.entropy_weight=0.05:0."""
    from_: Annotated[Path | None, arg(name="from", metavar="RUN_DIR", help_behavior_hint="")] = None
    """Start from that run's weights and normalization; RUN_DIR/best for its best."""
    from_run: Count = None
    """Which run, if --from is a sweep."""
    eval_every: Annotated[float | None, arg(metavar="STEPS", help_behavior_hint="")] = flag(
        None, 1, 1e15
    )
    """Score the agent this often, in evaluations.csv, and keep its best weights."""
    resume: bool = False
    """Go on with the run in --out, or begin it. A larger --steps extends it."""
    checkpoint_seconds: float = flag(60, 0, float("inf"))
    """The time between checkpoints, in seconds."""
    tensorboard: bool = False
    """Also write the metrics to OUT/tensorboard. It needs the extra `tensorboard`."""
    log: Suppress[Callable[[dict[str, float]], Any] | None] = None
    """From Python: gets each row of metrics.csv as a dict, as `wandb.log` takes it."""
    repeats: Suppress[Any] = None
    """From --config: the record of the run that this one repeats."""
    coordinator: Annotated[str | None, arg(metavar="HOST:PORT", help_behavior_hint="")] = None
    """Where process 0 listens, to train in several processes."""
    num_processes: Count = flag(None, 1, 2**20)
    """How many processes there are."""
    process_id: Count = None
    """Which this one is, from 0."""
    distributed: bool = False
    """Train in several processes, where JAX finds the cluster itself: Slurm or a TPU pod."""

    incidental: ClassVar[tuple[str, ...]] = (
        *(*Command.incidental, "checkpoint_seconds", "tensorboard", "log", "repeats"),
        *("coordinator", "num_processes", "process_id", "distributed"),
    )
    noted: ClassVar[tuple[str, ...]] = ("env",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None:
            steps, each = self.default_steps()
            width = self.settings().get("num_envs")
            wide = each * width if isinstance(width, int | float) else 0
            object.__setattr__(self, "steps", float(max(steps, wide)))
        if self.from_run is not None and self.from_ is None:
            raise InputError("--from-run needs --from, the folder of a sweep")
        check_tensorboard(self.tensorboard, self.out)
        given = [x is not None for x in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and not (all(given) or self.distributed):
            raise InputError("--coordinator, --num-processes and --process-id go together")
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 2**16):
                raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}")
        if self.num_processes is not None:
            require("--process-id", self.process_id or 0, 0, self.num_processes - 1)

    def default_steps(self) -> tuple[float, float]:
        """Returns the default steps, and their least for each environment.

        An update makes as many gradient steps however wide it is, so a wide run needs more steps.
        """
        return 1e6, 2500

    def horizon_steps(self) -> float:
        """Returns the steps over which the rate decays: fewer, to repeat an extended run."""
        is_repeated = self.repeats and self.repeats.get("steps") == self.steps
        return float((is_repeated and self.repeats.get("horizon_steps")) or self.steps)


def check_tensorboard(asked: bool, out: Folder) -> None:
    if asked and out is None:
        raise InputError("tensorboard needs an `out` to write to")
    if asked and not find_spec("tensorboardX"):
        raise InputError('--tensorboard needs the extra: pip install "PATH/jaxrl[tensorboard]"')
