"""Pulse files: CSV, DeepRF's `.mat`, Pulseq, and a generation's candidates."""

import io
import math
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io

from jaxrl.envs.bloch import GAMMA
from jaxrl.envs.files.tables import read_table
from jaxrl.envs.files.text import MAX_BYTES, read_bytes
from jaxrl.envs.pulse.reader import MAX_SAMPLES
from jaxrl.errors import InputError

__all__: list[str] = []

PULSE, CANDIDATES = "pulse.csv", "candidates.npz"
COLUMNS = ("amplitude_uT", "phase_rad")
MAT_PEAK_UT = 20.0  # what an amplitude of 1 means in DeepRF's files
RASTER_S = 1e-6  # Pulseq's usual one for RF


def read_pulse(path: str | Path) -> np.ndarray:
    """Returns the complex samples in µT of a CSV or a `.mat` file."""
    amplitude, phase = _read_mat(path) if Path(path).suffix.lower() == ".mat" else _read_csv(path)
    if not 1 <= len(amplitude) <= MAX_SAMPLES:
        raise InputError(
            f"{path}: a pulse has 1 to {MAX_SAMPLES:,} samples, not {len(amplitude):,}"
        )
    return amplitude * np.exp(1j * phase)


def read_starts(path: str | Path) -> np.ndarray:
    """Returns the pulses in a file or a run's folder, `[pulses, samples]`, the best first."""
    path = Path(path)
    if path.is_dir():
        found = [path / name for name in (PULSE, CANDIDATES) if (path / name).is_file()]
        if not found:
            raise InputError(f"--start {path} holds neither {PULSE} nor {CANDIDATES}")
        path = found[0]
    if path.suffix.lower() != ".npz":
        return read_pulse(path)[None]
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
    return pulses


def table(b1_uT: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(COLUMNS, (np.abs(b1_uT), np.angle(b1_uT)), strict=True)))


def as_mat(arrays: dict[str, Any]) -> bytes:
    scipy.io.savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


def as_npz(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def as_deeprf(b1_uT: np.ndarray, duration_s: float) -> bytes:
    """Returns a `.mat` file with DeepRF's `result`."""
    if (peak := np.abs(b1_uT).max()) > MAT_PEAK_UT * (1 + 1e-6):
        raise InputError(
            f"--format mat holds amplitudes up to {MAT_PEAK_UT:g} µT, and this pulse reaches "
            f"{peak:.4g}; use csv"
        )
    result = [2 * np.abs(b1_uT) / MAT_PEAK_UT - 1, np.angle(b1_uT) / math.pi]
    return as_mat({"result": np.array(result), "duration_ms": 1000 * duration_s})


def as_pulseq(b1_uT: np.ndarray, duration_s: float) -> bytes:
    """Returns a sequence of one RF block. Each step of the raster gets the pulse's mean over it."""
    try:
        import pypulseq
    except ImportError as error:
        raise InputError("--format seq needs the extra `pulseq`: pip install pypulseq") from error
    if duration_s / len(b1_uT) < RASTER_S * (1 - 1e-9):
        raise InputError("--format seq needs samples of at least 1 µs; is --duration-ms in ms?")
    steps = max(math.ceil(round(duration_s / RASTER_S, 6)), 2)  # pypulseq takes no fewer
    signal_hz = GAMMA / (2 * math.pi) * resample(b1_uT, steps, steps * RASTER_S / duration_s)
    system = pypulseq.Opts(rf_raster_time=RASTER_S)
    pulse = pypulseq.make_arbitrary_rf(signal_hz, 0, no_signal_scaling=True, system=system)
    raster_s = system.block_duration_raster
    block_s = raster_s * math.ceil(round(steps * RASTER_S / raster_s, 6))
    sequence = pypulseq.Sequence(system)
    sequence.add_block(pulse, pypulseq.make_delay(block_s))
    with tempfile.TemporaryDirectory() as folder:
        sequence.write(str(path := Path(folder, "pulse.seq")))
        return path.read_bytes()


def resample(b1_uT: np.ndarray, samples: int, stretch: float = 1.0) -> np.ndarray:
    """Returns a pulse's means over that many equal steps, which span `stretch` times its length."""
    edges = np.linspace(0, stretch * len(b1_uT), samples + 1)
    area = np.interp(edges, np.arange(len(b1_uT) + 1), np.r_[0, np.cumsum(b1_uT)])
    return np.diff(area) / np.diff(edges)


def _read_csv(path: str | Path) -> np.ndarray:
    rows, _ = read_table(path, [column.lower() for column in COLUMNS], MAX_SAMPLES)
    if (blank := rows.pop("blank")).any():
        warnings.warn(f"{path}, row {blank.idxmax()}: empty rows are not samples", stacklevel=1)
    rows = rows[~blank].set_axis(COLUMNS, axis=1)
    if len(empty := np.argwhere(rows.isna().to_numpy())):
        raise InputError(f"{path}, row {rows.index[empty[0, 0]]}: {COLUMNS[empty[0, 1]]} is empty")
    amplitude, phase = rows.abs().max()
    if 0 < amplitude < 0.05:
        doubt = f"amplitude_uT peaks at {amplitude:.3g}, as in tesla or mT; it must be in µT"
        warnings.warn(f"{path}: {doubt}", stacklevel=1)
    if phase > 2.01 * math.pi:
        doubt = f"phase_rad reaches {phase:.4g}, as in degrees; it is read as unwrapped radians"
        warnings.warn(f"{path}: {doubt}", stacklevel=1)
    return rows.to_numpy().T


def _read_mat(path: str | Path) -> np.ndarray:
    data = read_bytes(path)
    if data.startswith(b"MATLAB 7.3"):
        raise InputError(f"{path}: MATLAB's v7.3 files are not read; save it again with '-v7'")
    try:
        shape = {name: shape for name, shape, _ in scipy.io.whosmat(io.BytesIO(data))}.get("result")
        fits = shape is not None and len(shape) == 2 and 2 in shape and max(shape) <= MAX_SAMPLES
        if fits:
            result = scipy.io.loadmat(io.BytesIO(data), variable_names=["result"])["result"]
            result = result.astype(float, casting="safe")
    except Exception as error:  # SciPy's reader raises many kinds for a damaged file
        raise InputError(f"{path}: not real numbers in a MATLAB 7 file ({error})") from error
    if not fits:
        found = "is missing" if shape is None else f"has the shape {shape}"
        raise InputError(f"{path}: result must be 2 × N with N up to {MAX_SAMPLES:,}, and {found}")
    amplitude, phase = result if len(result) == 2 else result.T
    if not (good := (np.abs(amplitude) <= 1 + 1e-5) & np.isfinite(phase)).all():
        sample = good.argmin()
        raise InputError(
            f"{path}: sample {sample + 1} of result is ({amplitude[sample]:g}, {phase[sample]:g}); "
            "it must be an amplitude from -1 to 1, and a phase over π"
        )
    return np.array([MAT_PEAK_UT * (amplitude + 1) / 2, math.pi * phase])
