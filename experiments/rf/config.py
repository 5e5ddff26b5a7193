"""The flags of `jaxrl rf`. Those of generation are spelled as in DeepRF."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, check_tensorboard
from jaxrl.experiments.flags import Count, File, Number, flag, parse_list, require

DURATIONS_MS = 1e-3, 1e4
SCANNER = 28.0, 120.0  # the largest gradient, in mT/m, and slew rate, in T/m/s, unless told
_WIDTHS = {"default": "32", "paper": "256,128,64,32"}
_DEEPRF_ENVS = {"exc-v11": "excitation", "exc-v51": "excitation"}
Use = Literal[
    "excitation", "refocusing", "inversion", "saturation", "preparation", "other", "undefined"
]
USES = get_args(Use)
PulseFile = Annotated[Positional[Path], arg(metavar="PULSE")]


def _preset(ours: Any, paper: Any, low: float, high: float, about: str) -> Any:
    """Returns a field whose default --preset chooses."""
    presets = {"default": ours, "paper": paper}
    return flag(None, low, high, presets=presets, help=f"{about} ({ours}; {paper}).")


@dataclass(frozen=True, kw_only=True)
class Reading(Command):
    """The flags for what a pulse's file leaves open."""

    unit: Literal[None, "uT", "mT", "T", "G", "Hz", "rad"] = None
    """Of a file that states none, or a very weak one; rad is each sample's turn, as in SigPy."""
    area_deg: Number = flag(None, 1e-6, 1e6)
    """Or scale such a file until its area is this flip, as a scanner does."""
    peak_ut: Number = flag(None, 1e-6, 1e6)
    """Or scale it to this peak, in µT."""
    block: Count = flag(None, 1, 1e9)
    """Which block of a .seq file, if it has several pulses."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(x is not None for x in (self.unit, self.area_deg, self.peak_ut)) > 1:
            raise InputError("--unit, --area-deg and --peak-ut each set the amplitude; give one")


@dataclass(frozen=True)
class Solving(Reading):
    problem: Annotated[
        Positional[str | Path], arg(metavar="PROBLEM", constructor=str, help_behavior_hint="")
    ] = ""
    """excitation, inversion, b1-volume, b1-selective, refocusing, linear-phase, multiband,
    saturation, or a TOML file."""
    env: Annotated[str | None, arg(metavar="NAME", help_behavior_hint="")] = None
    """PROBLEM, as DeepRF gives it. Its Exc-v11 and Exc-v51 are excitation."""
    du: Number = flag(None, *DURATIONS_MS)
    """The duration in ms, if not the problem's."""
    sampling_rate: Count = flag(None, 2, 8192)
    """The number of samples, if not the problem's."""
    reference: File = None
    """A pulse to report and draw beside ours. Unless it stores one, its duration is ours."""
    tag: Annotated[str | None, arg(metavar="NAME", help_behavior_hint="")] = None
    """The run's name. Without --out, its folder is runs/NAME."""
    gpu: Count = flag(None, 0, 1023)
    """Use this GPU alone, counted from 0."""

    inputs: ClassVar[tuple[str, ...]] = ("problem", "reference")
    incidental = (*Command.incidental, "gpu", "tag", "env", "log_level", "tensorboard")
    noted = ("definition",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.env is not None:
            if self.problem:
                raise InputError("--env and PROBLEM say the same thing; give one of them")
            object.__setattr__(self, "problem", _DEEPRF_ENVS.get(self.env.lower(), self.env))
            object.__setattr__(self, "env", None)
        if not self.problem:
            raise InputError("give a PROBLEM, such as excitation or a TOML file")
        if self.tag is not None:
            if self.tag in ("", "..") or Path(self.tag).name != self.tag:
                raise InputError(
                    f"--tag takes a plain name, not {self.tag!r}; for a path use --out"
                )
            object.__setattr__(self, "out", self.out or Path("runs", self.tag))


@dataclass(frozen=True, kw_only=True)
class RfGenerate(Solving):
    """Train recurrent policies to draw pulses, and keep the best."""

    preset: Literal["default", "paper"] = "default"
    """Sets the flags that show two defaults; the second is the paper's."""
    runs: Count = _preset(2, 50, 1, 4096, "Independent policies")
    max: Count = _preset(150, 300, 1, 1e6, "Iterations of PPO")
    batch: Annotated[Count, arg(aliases=["--num-envs"])] = _preset(
        64, 256, 1, 16_384, "Episodes in an iteration"
    )
    mb: Count = flag(None, 1, 1e9)
    """Steps in a minibatch. By default all: DeepRF has this flag, but never reads it."""
    lr: Number = _preset(0.003, 1e-05, 0, 1e9, "Adam's rate")
    hss: Count = _preset(32, 256, 1, 4096, "The GRU's width")
    v_hs: Annotated[
        Sequence[int] | None,
        arg(metavar="W,W,…", constructor=list[str] | None, help_behavior_hint=""),
    ] = dataclasses.field(
        default=None,
        metadata={
            "presets": _WIDTHS,
            "help": "The ReLU layers after it ({default}; {paper}).".format(**_WIDTHS),
        },
    )
    per_run: Count = _preset(8, 256, 1, 16_384, "The most candidates that one run may give")
    candidates: int = flag(256, 1, 16_384)
    """The most candidates in all."""
    steps: Number = flag(None, 1, 1e15)
    """Each run's environment steps, in place of --max."""
    el: Count = _preset(16, 32, 2, 1024, "Steps in an episode: the points in half a pulse")
    amp: Number = _preset(
        0.004, 0.001, 1e-9, 1e6, "The turn in one sample, in rad, of an amplitude action of 1"
    )
    ph: Number = _preset(3.0, 10.0, 1e-9, 1e6, "The phase, in rad, of a phase action of 1")
    amp_std: float = flag(0.03, 1e-9, 1e6)
    """The amplitude's deviation, as a share of the peak."""
    ph_std: float = flag(0.05, 1e-9, 1e6)
    """The phase's deviation, as a share of 2π."""
    gamma: float = flag(1.0, 0, 1)
    """The discount."""
    lmbda: Number = _preset(1.0, 0.95, 0, 1, "GAE's λ")
    eps: float = flag(0.1, 0, 1e9)
    """PPO's clip."""
    epochs: int = flag(4, 1, 4096)
    """The most passes over a batch."""
    kl: float = flag(0.01, 0, 1e9)
    """The passes stop once the policy has moved this far."""
    w_v: float = flag(1.0, 0, 1e9)
    """The value loss's weight."""
    grad: float = flag(1000.0, 0, 1e9)
    """The gradient's largest norm."""
    log_step: int = flag(10, 1, 1e6)
    """Iterations between rows of metrics.csv."""
    log_level: int = flag(30, 0, 100)
    """At 20 or less, those rows are printed too."""
    tensorboard: bool = False
    """Also write them to OUT/tensorboard. It needs the extra `tensorboard`."""
    save: int = flag(300, 1, 1e6)
    """Iterations between .mat files."""
    resume: bool = False
    """Keep the runs that are finished in --out, and make the others."""
    seed: int = flag(1003, 0, 2**31 - 1)
    """The same seed, settings and device give the same numbers."""

    shaping = ("preset",)
    rivals: ClassVar = {"steps": "max"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.max is not None:
            raise InputError("--steps and --max say the same thing; give one of them")
        chosen = self.chosen()
        if not all(type(width) is int and 1 <= width <= 4096 for width in chosen["v_hs"]):
            raise InputError(f"--v-hs takes widths such as 256,128, not {chosen['v_hs']}")
        check_tensorboard(self.tensorboard, self.out)
        steps = chosen["batch"] * chosen["el"]
        if self.mb is not None and self.mb < steps and (steps % self.mb or self.mb % chosen["el"]):
            raise InputError(
                f"--mb must be whole episodes of {chosen['el']} steps, and divide a batch's {steps}"
            )
        if (steps := chosen["max"] * chosen["batch"] * chosen["el"]) > 2.5e8:
            raise InputError(f"a run's .mat file holds 2.5e8 steps at the most, not {steps:.3g}")

    def chosen(self) -> dict[str, Any]:
        """Returns the preset's settings, as the flags leave them."""
        given = {name: x for name, x in vars(self).items() if x is not None}
        presets = {x.name: x.metadata.get("presets") for x in dataclasses.fields(self)}
        values = {name: given.get(name, x[self.preset]) for name, x in presets.items() if x}
        if self.steps is not None:
            values["max"] = math.ceil(self.steps / (values["batch"] * values["el"]))
        if "starts" in given and self.per_run is None:  # enough candidates for `design`
            values["per_run"] = max(values["per_run"], math.ceil(given["starts"] / values["runs"]))
        return values | {"v_hs": tuple(parse_list(values["v_hs"]))}


@dataclass(frozen=True, kw_only=True)
class Refining(Solving):
    method: Literal["constrained", "adam"] = "constrained"
    """The problem's aim within its limits; or the paper's ascent of the reward."""
    starts: Count = flag(None, 1, 16_384)
    """How many pulses to refine. By default all that are given, or 16 random ones."""
    adam_steps: int = flag(10_000, 1, 1e6)
    """The steps of --method adam."""


@dataclass(frozen=True, kw_only=True)
class RfRefine(Refining):
    """Improve given pulses, within a problem's limits."""

    start: Annotated[Path, arg(metavar="FILE_OR_RUN")]
    """A pulse file, a candidates.npz, or a folder that an rf command wrote."""

    inputs = (*Solving.inputs, "start")


@dataclass(frozen=True, kw_only=True)
class RfDesign(RfGenerate, Refining):
    """Design a pulse: generate candidates, then refine them."""

    start: Literal["policy", "random"] = "policy"
    """Where the starts come from."""


@dataclass(frozen=True)
class RfSimulate(Reading):
    """Write a pulse's magnetization profile."""

    pulse: PulseFile
    """A run's folder, or a .csv, .mat, .npy, .seq, .pta or Bruker file."""
    duration_ms: Number = flag(None, *DURATIONS_MS)
    """The pulse's duration, unless it is stored."""
    offsets_hz: Annotated[
        tuple[float, float, float] | None, arg(metavar="MIN MAX COUNT", help_behavior_hint="")
    ] = None
    """Evenly spaced offsets, both ends included. By default, those around the slice."""
    b1_scale: Annotated[float | Sequence[float], arg(constructor=tuple[float, ...])] = (1.0,)
    """One or more factors on the amplitude."""
    t1_ms: Number = flag(None, 1e-6, math.inf)
    """Longitudinal relaxation. By default there is none."""
    t2_ms: Number = flag(None, 1e-6, math.inf)
    """Transverse relaxation. By default there is none."""
    rephase: bool = False
    """Undo the precession of half the duration, as a slice's rephasing gradient does."""
    use: Use | None = None
    """What it is for, unless that is stored. It decides how the width is measured."""
    nominal_mt_m: Number = flag(None, 0.1, 1e4)
    """If its gradient varies: the one that offsets are for. By default a run's, or its mean."""
    off_resonance_hz: Number = flag(None, 0, 1e5)
    """If its gradient varies: also simulate spins this far off resonance. By default a run's."""

    inputs = ("pulse",)

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high, count = self.offsets_hz or (0, 0, 1)
        require("--offsets-hz MIN", low, -1e7, 1e7)
        require("--offsets-hz MAX", high, low, 1e7)
        require("the number of --b1-scale values", len(self.scales()), 1, 1000)
        require("--offsets-hz COUNT", count, 1 if low == high else 2, 2e6 // len(self.scales()))
        if count % 1:
            raise InputError(f"--offsets-hz COUNT must be a whole number, not {count}")
        for scale in self.scales():
            require("--b1-scale", scale, 0, 1000)

    def scales(self) -> list[float]:
        return [self.b1_scale] if not isinstance(self.b1_scale, Iterable) else list(self.b1_scale)


@dataclass(frozen=True)
class RfExport(Reading):
    """Write a pulse for Pulseq, a scanner or MATLAB, or as a table."""

    pulse: PulseFile
    """A run's folder, or a .csv, .mat, .npy, .seq, .pta or Bruker file."""
    duration_ms: Number = flag(None, *DURATIONS_MS)
    """The pulse's duration, unless it is stored."""
    format: Literal["seq", "mat", "csv", "pta", "bruker"] = "seq"
    """seq needs the extra `pulseq`. pta is Siemens's."""
    use: Use | None = None
    """What it is for, unless that is stored. It decides the width and the rephaser."""
    slice_mm: Number = flag(None, 1e-3, 1e4)
    """seq: add the gradient for a slice this wide at half height, and its rephaser."""
    dead_time_us: float = flag(0.0, 0, 1e5)
    """seq: the scanner's wait before a pulse, often 100."""
    ringdown_us: float = flag(0.0, 0, 1e5)
    """seq: its wait after one, often 20 to 60."""
    raster_us: float = flag(1.0, 0.01, 1000)
    """seq: the RF's raster."""
    gradient_raster_us: float = flag(10.0, 0.01, 1000)
    """seq: that of gradients and blocks."""
    max_gradient: Number = flag(None, 1e-3, 1e5)
    """seq: in mT/m. By default the limit of a gradient's design, or else 28."""
    max_slew: Number = flag(None, 1e-3, 1e6)
    """seq: in T/m/s. The same, or else 120."""

    inputs = ("pulse",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slice_mm is not None and self.format != "seq":
            raise InputError(f"--slice-mm needs --format seq; {self.format} holds no gradient")
