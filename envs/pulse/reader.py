"""Reads a pulse design problem from TOML, and says what is wrong with one."""

import math
import os
import tomllib
import warnings
from importlib import resources
from pathlib import Path
from typing import Any, get_args

from jaxrl.envs.bloch import GAMMA
from jaxrl.envs.files.text import read_text
from jaxrl.envs.pulse.limit import SCALE_DENSITY, Limit, Quantity, Rephase, Span, phase_points
from jaxrl.envs.pulse.problem import Aim, Hardware, Problem
from jaxrl.errors import InputError, nearest, unknown

BUILT_IN = (
    *("excitation", "inversion", "b1-volume", "b1-selective"),
    *("refocusing", "linear-phase", "multiband", "saturation"),
)
MAX_SAMPLES = 8192
MAX_LIMITS = 32
MAX_PERIODS = 1000  # a band's width times the duration
MAX_POINTS = 2_000_000  # offsets times scales, in one limit
DEFAULT_DENSITY = 128  # offsets in 1 / duration, where `points` is not given

_SHAPE_KEYS = ("duration_ms", "samples", "peak_uT", "max_step_uT", "zero_ends")
_PROBLEM_KEYS = (*_SHAPE_KEYS, "minimize", "b1_scales", "gradient", "limits")
_GRADIENT_KEYS = ("nominal_mT_m", "max_mT_m", "slew_T_m_s", "off_resonance_hz")
_BAND_KEYS = ("band_hz", "both_sides", "points", "b1_scales")
_LIMIT_KEYS = ("quantity", *_BAND_KEYS, "at_least", "at_most", "weight", "rephase")


def load_problem(
    source: str | os.PathLike, duration_ms: float | None = None, samples: int | None = None
) -> Problem:
    """Returns the built-in problem of that name, or the one in that TOML file.

    `duration_ms` and `samples` replace the problem's own.
    """
    try:
        values = tomllib.loads(_text(source))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{source}: not TOML ({error})") from error
    top = _Table(str(source), "", values, _PROBLEM_KEYS)
    changes = {"duration_ms": duration_ms, "samples": samples}
    top.values |= {key: value for key, value in changes.items() if value is not None}
    duration_s = top.number("duration_ms", 1e-3, 1e4) / 1000
    samples = top.whole("samples", 2, MAX_SAMPLES, 256)
    peak_uT, scales = top.number("peak_uT", 1e-3, 1e5), _scales(top, Span(1.0, 1.0, 1))
    # A pulse may well be this short, but only under a peak that is high enough to act in time.
    if duration_s < 5e-5 and (turn_deg := math.degrees(GAMMA * peak_uT * duration_s)) < 10:
        raise top.error(
            "duration_ms",
            f"is {1000 * duration_s:g}, as if in seconds: peak_uT turns a spin by only "
            f"{turn_deg:.2g}° in that time. Give it in ms; or, if it is right, raise peak_uT",
        )
    tables = top.get("limits")
    if not isinstance(tables, dict) or not 1 <= len(tables) <= MAX_LIMITS:
        raise top.error("limits", f"must be 1 to {MAX_LIMITS} tables such as [limits.passband]")
    limits = []
    for name, own in tables.items():
        table = _Table(top.source, f"limits.{name}.", own, _LIMIT_KEYS)
        limits += _limits(name, table, duration_s, scales)
        if (reach := max(map(abs, limits[-1].band_hz[:2]))) > (nyquist := samples / duration_s / 2):
            warnings.warn(
                f"{source}: limits.{name}.band_hz reaches {reach:g} Hz, past the samples' Nyquist "
                f"frequency of {nyquist:g} Hz, where the profile is an alias; use more samples",
                stacklevel=2,
            )
    step = top.number("max_step_uT", 1e-6, 1e6) if "max_step_uT" in top.values else None
    if (zero_ends := top.flag("zero_ends")) and samples < 3:
        raise top.error("zero_ends", "needs at least 3 samples")
    aim = top.choice("minimize", Aim, "energy")
    return Problem(
        duration_s, samples, peak_uT, tuple(limits), aim, step, zero_ends, _hardware(top)
    )


def _hardware(top: "_Table") -> Hardware | None:
    if "gradient" not in top.values:
        return None
    table = _Table(top.source, "gradient.", top.get("gradient"), _GRADIENT_KEYS)
    nominal = table.number("nominal_mT_m", 0.1, 1e4)  # less would be a figure in T/m
    most, slew = table.number("max_mT_m", nominal, 1e4), table.number("slew_T_m_s", 1, 1e5)
    return Hardware(nominal, most, slew, table.number("off_resonance_hz", 0, 1e5, 0))


def _text(source: str | os.PathLike) -> str:
    name = str(source).lower().replace("_", "-")
    if name in BUILT_IN and not Path(source).is_file():
        return (resources.files(__package__) / "problems" / f"{name}.toml").read_text("utf-8")
    if not Path(source).suffix and not Path(source).is_file():
        raise InputError(f"{unknown('problem', str(source), BUILT_IN)}; or give a TOML file")
    return read_text(source)


class _Table:
    """One table of the file. Its keys may be in any case, and its errors name them in full."""

    def __init__(self, source: str, prefix: str, values: object, keys: tuple[str, ...]):
        self.source, self.prefix = source, prefix
        if not isinstance(values, dict):
            raise InputError(f"{source}: {prefix[:-1]} must be a table of {', '.join(keys)}")
        spelled = {key.lower(): key for key in keys}
        self.values: dict[str, Any] = {}
        for key, value in values.items():
            if (known := spelled.get(key.lower().replace("-", "_"))) is None:
                raise self.error(key, f"is unknown; the nearest key is {nearest(key, keys)}")
            if known in self.values:
                raise self.error(known, "is given twice")
            self.values[known] = value

    def error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.source}: {self.prefix}{key} {cause}")

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self.values and default is None:
            raise self.error(key, "is missing")
        return self.values.get(key, default)

    def number(self, key: str, low: float, high: float, default: float | None = None) -> float:
        if not _is_within(value := self.get(key, default), low, high):
            raise self.error(key, f"must be a number from {low:g} to {high:g}, not {value!r}")
        return float(value)

    def whole(self, key: str, low: int, high: int, default: int) -> int:
        if (value := self.number(key, low, high, default)) % 1:
            raise self.error(key, f"must be a whole number, not {value}")
        return int(value)

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.get(key, False), bool):
            raise self.error(key, f"must be true or false, not {value!r}")
        return value

    def choice(self, key: str, kind: Any, default: str | None = None) -> Any:
        if (value := str(self.get(key, default)).lower()) not in get_args(kind):
            raise self.error(key, f"must be one of {', '.join(get_args(kind))}, not {value!r}")
        return value

    def span(self, low: float, high: float, points: int) -> Span:
        if low == high:
            return Span(low, high, 1)
        return Span(low, high, self.whole("points", 2, MAX_POINTS, points))


def _is_within(value: Any, low: float, high: float) -> bool:
    return type(value) in (int, float) and low <= value <= high


def _scales(parent: _Table, default: Span) -> Span:
    if "b1_scales" not in parent.values:
        return default
    prefix = f"{parent.prefix}b1_scales."
    table = _Table(parent.source, prefix, parent.get("b1_scales"), ("min", "max", "points"))
    low = table.number("min", 0, 10)
    high = table.number("max", low, 10)
    return table.span(low, high, 1 + math.ceil(SCALE_DENSITY * (high - low)))


def _limits(name: str, table: _Table, duration_s: float, scales: Span) -> list[Limit]:
    """Returns a limit for each bound that the table gives."""
    quantity, rephase = table.choice("quantity", Quantity), table.choice("rephase", Rephase, "half")
    if "rephase" in table.values and quantity != "signal":
        raise table.error("rephase", "is for the quantity signal alone")
    ends = table.get("band_hz")
    is_pair = isinstance(ends, list) and len(ends) == 2
    if not (is_pair and all(_is_within(x, -1e7, 1e7) for x in ends) and ends[0] <= ends[1]):
        raise table.error("band_hz", f"must be [lowest, highest] in Hz, not {ends!r}")
    if (periods := (ends[1] - ends[0]) * duration_s) > MAX_PERIODS:
        raise table.error("band_hz", f"may be {MAX_PERIODS / duration_s:g} Hz wide at the most")
    if (phase := quantity.endswith("_deg")) and (not periods or "at_least" in table.values):
        raise table.error("quantity", f"{quantity} takes a band of some width, and at_most alone")
    points = phase_points(periods) if phase else 1 + math.ceil(DEFAULT_DENSITY * periods)
    band, both_sides = table.span(float(ends[0]), float(ends[1]), points), table.flag("both_sides")
    scales, weight = _scales(table, scales), table.number("weight", 0, 1e6, 1)

    lowest = -1 if quantity.endswith("mz") else 0
    signs = {key: s for key, s in (("at_least", -1), ("at_most", 1)) if key in table.values}
    bounds = {key: table.number(key, lowest, 180 if phase else 1) for key in signs}
    if not bounds:
        raise table.error("at_least", "or at_most must be given")
    least, most = bounds.get("at_least", lowest), bounds.get("at_most", 1)
    if least > most:
        raise table.error("at_least", "is above at_most")
    limits = []
    for key, bound in bounds.items():
        one_sided = name, (least if key == "at_most" else most)
        label, ideal = one_sided if len(bounds) == 1 else (f"{name}.{key}", (least + most) / 2)
        where = band, both_sides, scales
        limits.append(Limit(label, quantity, *where, bound, signs[key], ideal, weight, rephase))
    grid = limits[0].grid(duration_s, True)
    if (size := grid.offsets_hz.size * grid.b1_scales.size) > MAX_POINTS:
        raise table.error("points", f"times the scales make {size:,}; the limit is {MAX_POINTS:,}")
    return limits
