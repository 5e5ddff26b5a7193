"""Scanners' text files of a pulse's shape: Siemens's `.pta`, and Bruker's JCAMP-DX.

Neither has a field for the amplitude or the duration, so ours say them in a comment.
"""

import math
import re
from pathlib import Path

import numpy as np

from jaxrl.envs.bloch import GAMMA
from jaxrl.envs.files.text import read_text
from jaxrl.errors import InputError
from jaxrl.experiments.rf.slices import Slice
from jaxrl.experiments.rf.waveform import Stored, Waveform, area_deg

BRUKER_SUFFIXES = (".exc", ".rfc", ".inv", ".shape")  # ParaVision's three, and ours for the rest
MAX_SIEMENS_SAMPLES = 4096
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(rf"({_NUMBER})(?:\s*,\s*|\s+)({_NUMBER})\s*(?:(?:;|\$\$).*)?")
_NOTE = re.compile(rf"jaxrl (\w+) of ({_NUMBER}) ms at a peak of ({_NUMBER}) uT")
_REFERENCE_S, _REFERENCE_M = 5.12e-3, 0.01  # the pulse and the slice that REFGRAD is for


def read_siemens(path: Path) -> Stored:
    text = read_text(path)
    fields, amplitude, phase = _parse(path, text, r"([A-Za-z_]+)\s*:(.*)")
    total = _positive(fields, "AMPINT")  # of the shape at a peak of 1
    integral = total * amplitude.max() / len(amplitude) if total and len(amplitude) else None
    return _stored(text, amplitude * np.exp(1j * phase), None, integral)


def read_bruker(path: Path) -> Stored:
    text = read_text(path)
    fields, amplitude, phase = _parse(path, text, r"##\$?([^=]*)=?(.*)")
    if "XYPOINTS" not in fields or fields.get("NPOINTS") != str(len(amplitude)):
        raise InputError(
            f"{path}: a Bruker RF shape has ##XYPOINTS and as many as its ##NPOINTS; found "
            f"{len(amplitude)} of {fields.get('NPOINTS', 'none stated')}"
        )
    kind = fields.get("SHAPE_EXMODE", "") + fields.get("SHAPE_TYPE", "")
    turn_deg = None if "adiabatic" in kind.lower() else _positive(fields, "SHAPE_TOTROT")
    samples = amplitude / 100 * np.exp(1j * np.radians(phase))  # the amplitudes are percentages
    return _stored(text, samples, turn_deg, _positive(fields, "SHAPE_INTEGFAC"))


def siemens(pulse: Waveform, found: Slice) -> bytes:
    if len(pulse.b1_uT) > MAX_SIEMENS_SAMPLES:
        raise InputError(
            f"--format pta holds up to {MAX_SIEMENS_SAMPLES:,} samples, and this pulse has "
            f"{len(pulse.b1_uT):,}; design or refine it with --sampling-rate "
            f"{MAX_SIEMENS_SAMPLES}, or use --format seq"
        )
    shape = _shape(pulse)
    bandwidth_hz = _time_bandwidth(pulse, found) / _REFERENCE_S
    fields = {
        "PULSENAME": "jaxrl.pulse",
        "COMMENT": _note(pulse),
        "REFGRAD": f"{bandwidth_hz / _REFERENCE_M / (1000 * GAMMA / (2 * math.pi)):.9f}",  # mT/m
        "MINSLICE": "1.0",
        "MAXSLICE": "200.0",
        "AMPINT": f"{abs(shape.sum()):.9f}",
        "POWERINT": f"{(np.abs(shape) ** 2).sum():.9f}",
        "ABSINT": f"{np.abs(shape).sum():.9f}",
    }
    rows = (
        f"{abs(x):.9f}\t{np.angle(x) % (2 * math.pi):.9f}\t; ({n})" for n, x in enumerate(shape)
    )
    return "\n".join([*(f"{name}:\t{x}" for name, x in fields.items()), "", *rows, ""]).encode()


def bruker(pulse: Waveform, found: Slice) -> tuple[str, bytes]:
    """Returns the suffix that the pulse's use calls for, and the file."""
    shape, share = _shape(pulse), 100 * found.isodelay_s / pulse.duration_s
    amplitude, phase = 100 * np.abs(shape), np.degrees(np.angle(shape)) % 360
    mode, suffix, rephasing = {
        "excitation": ("Excitation", ".exc", share),
        "saturation": ("Excitation", ".exc", share),
        "refocusing": ("Refocussing", ".rfc", 2 * share - 100),
        "inversion": ("Inversion", ".inv", 0),
    }.get(pulse.use, ("Universal", ".shape", 2 * share - 100 if found.echo else share))
    fields = {
        "TITLE": _note(pulse),
        "JCAMP-DX": "5.00 Bruker JCAMP library",
        "DATA TYPE": "Shape Data",
        "ORIGIN": "jaxrl",
        "OWNER": "<>",
        **dict(MINX=amplitude.min(), MAXX=amplitude.max(), MINY=phase.min(), MAXY=phase.max()),
        "$SHAPE_EXMODE": mode,
        "$SHAPE_TOTROT": area_deg(pulse.b1_uT, pulse.duration_s),
        "$SHAPE_BWFAC": _time_bandwidth(pulse, found),
        "$SHAPE_INTEGFAC": abs(shape.mean()),
        "$SHAPE_REPHFAC": rephasing,
        "$SHAPE_TYPE": "conventional",
        "$SHAPE_MODE": 0,
        "NPOINTS": len(shape),
        "XYPOINTS": "(XY..XY)",
    }
    lines = [
        f"##{k}= {x:.8e}" if isinstance(x, float) else f"##{k}= {x}" for k, x in fields.items()
    ]
    lines += (f"{a:.8e}, {p:.8e}" for a, p in zip(amplitude, phase, strict=True))
    return suffix, "\n".join([*lines, "##END=", ""]).encode()


def _parse(path: Path, text: str, field: str) -> tuple[dict[str, str], np.ndarray, np.ndarray]:
    """Returns the header's fields, the amplitudes and the phases."""
    fields: dict[str, str] = {}
    pairs: list[tuple[float, float]] = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if pair := len(line) < 200 and _PAIR.fullmatch(line):
            pairs.append((float(pair[1]), float(pair[2])))
        elif named := re.fullmatch(field, line):
            fields[named[1].strip().upper()] = named[2].partition("$$")[0].strip()
        elif line[:1].isdigit() or (pairs and line and line[0] not in "#;%$"):
            raise InputError(f"{path}, line {number}: {line[:40]!r} is no amplitude and phase")
    amplitude, phase = np.reshape(pairs, (-1, 2)).T
    return fields, amplitude, phase


def _positive(fields: dict[str, str], name: str) -> float | None:
    """Returns a field's number. Programs that do not compute one leave it empty, or write 0."""
    value = float(fields[name]) if re.fullmatch(_NUMBER, fields.get(name, "")) else 0
    return value if 0 < value < math.inf else None


def _stored(
    text: str, samples: np.ndarray, turn_deg: float | None, integral: float | None
) -> Stored:
    if (note := _NOTE.search(text)) and samples.any():
        samples = samples * float(note[3]) / np.abs(samples).max()
        return Stored(samples, "uT", float(note[2]) / 1000, note[1])
    return Stored(samples, "shape", area_deg=turn_deg, integral=integral)


def _note(pulse: Waveform) -> str:
    peak_uT = np.abs(pulse.b1_uT).max()
    return f"jaxrl {pulse.use} of {1000 * pulse.duration_s:.9g} ms at a peak of {peak_uT:.9g} uT"


def _shape(pulse: Waveform) -> np.ndarray:
    if not pulse.b1_uT.any():
        raise InputError("the pulse is 0 throughout, so it has no shape")
    return pulse.b1_uT / np.abs(pulse.b1_uT).max()


def _time_bandwidth(pulse: Waveform, found: Slice) -> float:
    return float(np.nan_to_num(found.width_hz)) * pulse.duration_s
