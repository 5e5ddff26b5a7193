"""The flags of `jaxrl rf`. Those of generation are spelled as in DeepRF."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, Count, File, parse_list, require

__all__: list[str] = []

Number = Annotated[float | None, arg(metavar="FLOAT", help_behavior_hint="")]
PulseFile = Annotated[Positional[Path], arg(metavar="PULSE")]

PRESETS: dict[str, tuple[Any, Any]] = {  # each flag's default, and the paper's value
    "runs": (2, 50),
    "max": (150, 300),
    "batch": (64, 256),
    "el": (16, 32),
    "amp": (4e-3, 1e-3),
    "ph": (3.0, 10.0),
    "lr": (3e-3, 1e-5),
    "lmbda": (1.0, 0.95),
    "hss": (32, 256),
    "v_hs": ((32,), (256, 128, 64, 32)),
    "per_run": (8, 256),
}

_RANGES = {
    **dict.fromkeys(("runs", "hss", "epochs"), (1, 4096)),
    **dict.fromkeys(("batch", "per_run", "candidates", "starts"), (1, 16_384)),
    **dict.fromkeys(("max", "log_step", "save", "adam_steps"), (1, 1e6)),
    **dict.fromkeys(("amp", "ph", "amp_std", "ph_std"), (1e-9, 1e6)),
    **dict.fromkeys(("lr", "eps", "kl", "w_v", "grad"), (0, 1e9)),
    **dict.fromkeys(("gamma", "lmbda"), (0, 1)),
    **dict.fromkeys(("du", "duration_ms"), (1e-3, 1e4)),
    **dict.fromkeys(("t1_ms", "t2_ms"), (1e-6, math.inf)),
    "el": (2, 1024),
    "sampling_rate": (2, 8192),
    "steps": (1, 1e15),
    "gpu": (0, 1023),
}


@dataclass(frozen=True, kw_only=True)
class Rf(Command):
    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if name in _RANGES and value is not None:
                require(f"--{name.replace('_', '-')}", value, *_RANGES[name])


@dataclass(frozen=True)
class Solving(Rf):
    problem: Annotated[Positional[str | Path], arg(metavar="PROBLEM", constructor=str)]
    """excitation, inversion, b1-volume, b1-selective, or a TOML file."""
    _: dataclasses.KW_ONLY
    du: Number = None
    """The duration in ms, if not the problem's."""
    sampling_rate: Count = None
    """The number of samples, if not the problem's."""
    reference: File = None
    """A pulse of the same duration, to report and draw beside ours."""
    tag: Annotated[str | None, arg(metavar="NAME", help_behavior_hint="")] = None
    """The run's name. Without --out, its folder is runs/NAME."""
    gpu: Count = None
    """Use this GPU alone, counted from 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
    runs: Count = None
    """Independent policies (2; 50)."""
    max: Count = None
    """Iterations of PPO (150; 300)."""
    batch: Annotated[Count, arg(aliases=["--num-envs"])] = None
    """Episodes in an iteration (64; 256)."""
    lr: Number = None
    """Adam's rate (3e-3; 1e-5)."""
    hss: Count = None
    """The GRU's width (32; 256)."""
    v_hs: Annotated[
        Sequence[int] | None,
        arg(metavar="W,W,…", constructor=list[str] | None, help_behavior_hint=""),
    ] = None
    """The widths of the ReLU layers after it (32; 256,128,64,32)."""
    per_run: Count = None
    """The most candidates that one run may give (8; 256)."""
    candidates: int = 256
    """The most candidates in all."""
    steps: Number = None
    """Each run's environment steps, in place of --max."""
    el: Count = None
    """Steps in an episode: the points in half a pulse (16; 32)."""
    amp: Number = None
    """The turn in one sample, in rad, of an amplitude action of 1 (4e-3; 1e-3)."""
    ph: Number = None
    """The phase, in rad, of a phase action of 1 (3; 10)."""
    amp_std: float = 0.03
    """The amplitude's deviation, as a share of the peak."""
    ph_std: float = 0.05
    """The phase's deviation, as a share of 2π."""
    gamma: float = 1.0
    """The discount."""
    lmbda: Number = None
    """GAE's λ (1; 0.95)."""
    eps: float = 0.1
    """PPO's clip."""
    epochs: int = 4
    """The most passes over a batch."""
    kl: float = 0.01
    """The passes stop once the policy has moved this far."""
    w_v: float = 1.0
    """The value loss's weight."""
    grad: float = 1000.0
    """The gradient's largest norm."""
    log_step: int = 10
    """Iterations between rows of metrics.csv."""
    save: int = 300
    """Iterations between .mat files."""
    resume: bool = False
    """Keep the runs that are finished in --out, and make the others."""
    seed: int = 1003
    """The same seed, settings and device give the same numbers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.max is not None:
            raise InputError("--steps and --max say the same thing; give one of them")
        chosen = self.chosen()
        if not all(type(width) is int and 1 <= width <= 4096 for width in chosen["v_hs"]):
            raise InputError(f"--v-hs takes widths such as 256,128, not {chosen['v_hs']}")
        if (steps := chosen["max"] * chosen["batch"] * chosen["el"]) > 2.5e8:
            raise InputError(f"a run's .mat file holds 2.5e8 steps at the most, not {steps:.3g}")

    def chosen(self) -> dict[str, Any]:
        """Returns the preset's settings, as the flags leave them."""
        given = {name: x for name, x in vars(self).items() if x is not None}
        values = {name: given.get(name, x[self.preset == "paper"]) for name, x in PRESETS.items()}
        if self.steps is not None:
            values["max"] = math.ceil(self.steps / (values["batch"] * values["el"]))
        if "starts" in given and self.per_run is None:  # enough candidates for `design`
            values["per_run"] = max(values["per_run"], math.ceil(given["starts"] / values["runs"]))
        return values | {"v_hs": tuple(parse_list(values["v_hs"]))}


@dataclass(frozen=True, kw_only=True)
class Refining(Solving):
    method: Literal["constrained", "adam"] = "constrained"
    """Least energy within the limits; or the paper's ascent of the reward."""
    starts: Count = None
    """How many pulses to refine. By default all that are given, or 16 random ones."""
    adam_steps: int = 10_000
    """The steps of --method adam."""


@dataclass(frozen=True, kw_only=True)
class RfRefine(Refining):
    """Lower the energy of given pulses, within a problem's limits."""

    start: Annotated[Path, arg(metavar="FILE_OR_RUN")]
    """A pulse file, a candidates.npz, or a folder that an rf command wrote."""


@dataclass(frozen=True, kw_only=True)
class RfDesign(RfGenerate, Refining):
    """Design a pulse: generate candidates, then refine them."""

    start: Literal["policy", "random"] = "policy"
    """Where the starts come from."""


@dataclass(frozen=True)
class RfSimulate(Rf):
    """Write a pulse's magnetization profile."""

    pulse: PulseFile
    """A CSV of amplitude_uT,phase_rad, or DeepRF's .mat."""
    duration_ms: float
    """The pulse's duration."""
    offsets_hz: Annotated[tuple[float, float, float], arg(metavar="MIN MAX COUNT")]
    """Evenly spaced offsets, both ends included."""
    b1_scale: Annotated[float | Sequence[float], arg(constructor=tuple[float, ...])] = (1.0,)
    """One or more factors on the amplitude."""
    t1_ms: Number = None
    """Longitudinal relaxation. By default there is none."""
    t2_ms: Number = None
    """Transverse relaxation. By default there is none."""
    rephase: bool = False
    """Undo the precession of half the duration, as a slice's rephasing gradient does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high, count = self.offsets_hz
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
class RfExport(Rf):
    """Write a pulse for Pulseq, for MATLAB, or as a table."""

    pulse: PulseFile
    """A CSV of amplitude_uT,phase_rad, or DeepRF's .mat."""
    duration_ms: float
    """The pulse's duration."""
    format: Literal["seq", "mat", "csv"] = "seq"
    """seq needs the extra `pulseq`."""
