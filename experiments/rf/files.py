"""Reads a pulse from a file of any kind, or from a run's folder."""

import dataclasses
import io
import math
import re
import warnings
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxrl.envs.bloch import GAMMA
from jaxrl.envs.files.tables import find_columns, read_table
from jaxrl.envs.files.text import MAX_BYTES, read_bytes, read_json
from jaxrl.envs.pulse.problem import Hardware
from jaxrl.envs.pulse.reader import MAX_SAMPLES
from jaxrl.errors import InputError
from jaxrl.experiments.flags import require
from jaxrl.experiments.rf import matlab, pulseq, vendors
from jaxrl.experiments.rf.config import DURATIONS_MS, SCANNER, USES, Reading
from jaxrl.experiments.rf.waveform import Shaped, Stored, Waveform
from jaxrl.experiments.runs.record import read_record

PULSE, CANDIDATES = "pulse.csv", "candidates.npz"
COLUMNS, GRADIENT = ("amplitude_uT", "phase_rad"), "gradient_mT_m"
UT_PER_UNIT = {"uT": 1.0, "mT": 1e3, "T": 1e6, "G": 100.0, "Hz": 2 * math.pi / GAMMA}
_PARTS = [(real, im) for real in ("real", "re") for im in ("imag", "imaginary", "im")]
_RAD_PER_PHASE = {"phase_rad": 1.0, "phase_deg": math.pi / 180, "phase_unwrapped_rad": 1.0}
_HEADERS = [
    *(("amplitude_ut", phase) for phase in _RAD_PER_PHASE),
    *((f"{a}_ut", f"{b}_ut") for a, b in _PARTS),
    *_PARTS,
]
_LIKE_GRADIENT = re.compile(r"(?!unused_)(.*grad|g[xyz]?($|_)|.*mt_m$)")
LEAST_UT = 0.05  # a peak that is said to be less is probably in tesla or mT
USUAL_UT = 1, 100  # with no unit, a lower peak may well be in gauss, and a higher one in Hz


def read_pulse(
    path: str | Path, flags: Reading, duration_ms: float | None = None, usual_s: float | None = None
) -> Waveform:
    """Returns the pulse. A stored duration must equal `duration_ms`, and wins over `usual_s`."""
    stored = (
        _read_folder(Path(path)) if Path(path).is_dir() else _read_file(Path(path), flags.block)
    )
    samples = stored.samples.astype(complex)
    if not 1 <= len(samples) <= MAX_SAMPLES:
        raise InputError(f"{path}: a pulse has 1 to {MAX_SAMPLES:,} samples, not {len(samples):,}")
    if not (finite := np.isfinite(samples)).all():
        raise InputError(f"{path}: sample {finite.argmin() + 1} is not a finite number")
    if stored.duration_s is not None:
        require(f"{path}: its duration in ms", 1000 * stored.duration_s, *DURATIONS_MS)
        if duration_ms and not math.isclose(duration_ms, 1000 * stored.duration_s, rel_tol=1e-6):
            raise InputError(
                f"{path} lasts {1000 * stored.duration_s:.9g} ms, and --duration-ms says "
                f"{duration_ms:g}; leave the flag out"
            )
    if not (duration_s := duration_ms / 1000 if duration_ms else stored.duration_s or usual_s):
        raise InputError(
            f"{path} does not store its duration; give --duration-ms, or a run's folder"
        )
    b1_uT = samples * (1 if Path(path).is_dir() else _microtesla(path, stored, flags, duration_s))
    use = stored.use if stored.use in USES else "undefined"
    return Waveform(b1_uT, duration_s, use, _shaped(path, stored))


def read_starts(path: str | Path, flags: Reading, duration_s: float) -> list[Waveform]:
    """Returns the pulses in a file or a run's folder, the best first."""
    path = Path(path)
    if path.is_dir():
        found = [path / name for name in (PULSE, CANDIDATES) if (path / name).is_file()]
        if not found:
            raise InputError(f"--start {path} holds neither {PULSE} nor {CANDIDATES}")
        path, flags = found[0], Reading(unit="uT")
    if path.suffix.lower() != ".npz":
        return [read_pulse(path, flags, usual_s=duration_s)]
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path))) as archive:
            if archive.getinfo("b1_uT.npy").file_size > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
            pulses = np.load(archive.open("b1_uT.npy"), allow_pickle=False).astype(complex)
    except InputError:
        raise
    except Exception as error:  # a damaged archive raises many kinds
        raise InputError(f"{path}: cannot read its array b1_uT: {error}") from error
    if pulses.ndim != 2 or not pulses.size or not np.isfinite(pulses).all():
        raise InputError(f"{path}: b1_uT must be finite numbers, shaped [pulses, samples]")
    return [Waveform(b1_uT, duration_s) for b1_uT in pulses]


def table(b1_uT: np.ndarray, gradient: Shaped | None = None) -> pd.DataFrame:
    columns = dict(zip(COLUMNS, (np.abs(b1_uT), np.angle(b1_uT)), strict=True))
    return pd.DataFrame(columns | ({GRADIENT: gradient.mT_m} if gradient else {}))


def as_npz(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _shaped(path: str | Path, stored: Stored) -> Shaped | None:
    """A file that states no nominal gradient has its mean for one."""
    if (mT_m := stored.gradient_mT_m) is None:
        return None
    if not (np.isfinite(mT_m).all() and mT_m.min() >= 0 and mT_m.any()):
        raise InputError(
            f"{path}: its gradient goes from {mT_m.min():g} to {mT_m.max():g} mT/m. It must have a "
            "positive area and never be negative, so a spatial-spectral pulse is not simulated"
        )
    return Shaped(mT_m, stored.hardware or Hardware(float(mT_m.mean()), *SCANNER))


def _microtesla(path: str | Path, stored: Stored, flags: Reading, duration_s: float) -> float:
    """Returns what a stored 1 is in µT."""
    peak, turn_deg = np.abs(stored.samples).max(), flags.area_deg or stored.area_deg
    if not peak or (stored.unit == "uT" and peak >= LEAST_UT):
        return 1.0
    if flags.peak_ut is not None:
        return flags.peak_ut / peak
    if turn_deg:
        if not stored.integral and abs(stored.samples.mean()) <= 1e-3 * peak:
            raise InputError(f"{path}: the shape has next to no area; give --peak-ut")
        integral = stored.integral or abs(stored.samples.mean())
        return math.radians(turn_deg) / (GAMMA * integral * duration_s)
    if stored.unit == "shape":
        raise InputError(f"{path} holds only a shape; give --area-deg or --peak-ut")
    if flags.unit is None and stored.unit == "uT":
        raise InputError(
            f"{path} peaks at {peak:.3g} µT, as if its values were tesla or mT; say which with "
            "--unit T or --unit mT, or give --unit uT if it is that weak"
        )
    if flags.unit is None:
        if not USUAL_UT[0] < peak < USUAL_UT[1]:
            raise InputError(
                f"{path} states no unit, and peaks at {peak:.3g}; give --unit (uT, mT, T, G, Hz or "
                "rad), or scale it with --area-deg or --peak-ut"
            )
        warnings.warn(
            f"{path} states no unit, and is read as µT; --unit gives another", stacklevel=1
        )
    per_rad = len(stored.samples) / (GAMMA * duration_s)
    return (UT_PER_UNIT | {"rad": per_rad})[flags.unit or "uT"]


def _read_folder(path: Path) -> Stored:
    record = read_record(path)
    summary = read_json(path / "summary.json") if (path / "summary.json").is_file() else {}
    try:
        file = path / Path(summary.get("file", PULSE)).name
        if not file.is_file():
            raise InputError(f"{path} holds no pulse; `jaxrl rf design` and `refine` write one")
        duration_ms = summary.get("duration_ms") or record.get("duration_ms")  # format 1 has less
        duration_s = duration_ms / 1000 if duration_ms else record["definition"]["duration_s"]
        use = summary.get("use", "undefined")
        stored, hardware = _read_file(file, None), None
        if "nominal_mT_m" in summary:
            hardware = Hardware(*(float(summary[x.name]) for x in dataclasses.fields(Hardware)))
        own = stored.samples, "uT", float(duration_s), use
        return Stored(*own, gradient_mT_m=stored.gradient_mT_m, hardware=hardware)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} was not written by `jaxrl rf` ({error!r})") from error


def _read_file(path: Path, block: int | None) -> Stored:
    suffix = path.suffix.lower()
    if suffix == ".seq":
        return pulseq.read(path, block)
    if reader := {".mat": matlab.read, ".npy": _read_npy, ".pta": vendors.read_siemens}.get(suffix):
        return reader(path)
    # TopSpin's shapes have names such as Gaus1.1000.
    if suffix in vendors.BRUKER_SUFFIXES or read_bytes(path)[:7].upper() == b"##TITLE":
        return vendors.read_bruker(path)
    return _read_csv(path)


def _read_npy(path: Path) -> Stored:
    file = io.BytesIO(read_bytes(path))
    try:
        array = np.lib.format.read_array(file, allow_pickle=False).astype(
            complex, casting="same_kind"
        )
    except Exception as error:  # a damaged file raises many kinds
        raise InputError(f"{path}: not an array of numbers ({error})") from error
    if array.squeeze().ndim > 1:
        raise InputError(
            f"{path}: it must be one vector of samples, and has the shape {array.shape}"
        )
    return Stored(array.ravel())


def _read_csv(path: Path) -> Stored:
    header = find_columns(path, [*_HEADERS, *((*x, GRADIENT.lower()) for x in _HEADERS)])
    rows, others = read_table(path, header, MAX_SAMPLES)
    if unread := [name for name in others if _LIKE_GRADIENT.match(name)]:
        raise InputError(
            f"{path}: the column {unread[0]} would be ignored. Give it in mT/m as {GRADIENT}; or, "
            f"to leave it out, name it unused_{unread[0]}"
        )
    polar = header[1] in _RAD_PER_PHASE
    if (blank := rows.pop("blank")).any():
        warnings.warn(f"{path}, row {blank.idxmax()}: empty rows are not samples", stacklevel=1)
    rows = rows[~blank].rename(columns={name.lower(): name for name in (*COLUMNS, GRADIENT)})
    if len(empty := np.argwhere(rows.isna().to_numpy())):
        raise InputError(
            f"{path}, row {rows.index[empty[0, 0]]}: {rows.columns[empty[0, 1]]} is empty"
        )
    first, second, *rest = rows.to_numpy().T
    stored = partial(Stored, gradient_mT_m=rest[0] if rest else None)
    if not polar:
        return stored(first + 1j * second, "uT" if header[0].endswith("_ut") else None)
    if header[1] == "phase_rad" and (most := np.abs(second).max(initial=0)) > 2.01 * math.pi:
        raise InputError(
            f"{path}: phase_rad reaches {most:.4g}, as if in degrees. Name the column phase_deg "
            "if it is, or phase_unwrapped_rad if it is in radians"
        )
    return stored(first * np.exp(1j * _RAD_PER_PHASE[header[1]] * second), "uT")
