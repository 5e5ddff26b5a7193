"""MATLAB's files: DeepRF's `result`, or a plain vector of samples."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from jaxrl.envs.files.text import read_bytes
from jaxrl.envs.pulse.reader import MAX_SAMPLES
from jaxrl.errors import InputError
from jaxrl.experiments.rf.waveform import Stored, Waveform

PEAK_UT = 20.0  # what an amplitude of 1 means in DeepRF's files
NAMES = ("b1_ut", "b1", "rf", "pulse")  # of a vector that is taken though it is real


def read(path: Path) -> Stored:
    data = read_bytes(path)
    if data.startswith(b"MATLAB 7.3"):
        raise InputError(f"{path}: MATLAB's v7.3 files are not read; save it again with '-v7'")
    try:
        listed = scipy.io.whosmat(io.BytesIO(data))
        shapes = {name: shape for name, shape, _ in listed}
        numeric = (name for name, _, kind in listed if kind.startswith(("double", "single", "int")))
        small = [name for name in numeric if math.prod(shapes[name]) <= 2 * MAX_SAMPLES]
        loaded = scipy.io.loadmat(io.BytesIO(data), variable_names=small)
        arrays = {name: np.squeeze(loaded[name]) for name in small}
    except Exception as error:  # SciPy's reader raises many kinds for a damaged file
        raise InputError(f"{path}: not numbers in a MATLAB 7 file ({error})") from error
    duration_ms = arrays.get("duration_ms", np.zeros(0))
    duration_s = float(duration_ms.real) / 1000 if duration_ms.ndim == 0 else None
    real_result = "result" in arrays and np.isrealobj(arrays["result"])
    if real_result and len(shapes["result"]) == 2 and 2 in shapes["result"]:
        return Stored(_deeprf(path, loaded["result"].astype(float)), "uT", duration_s)

    vectors = [name for name, x in arrays.items() if x.ndim == 1]
    found = [name for name in vectors if name.lower() in NAMES]
    found = found or [name for name in vectors if np.iscomplexobj(arrays[name])] or vectors
    if len(found) != 1 or real_result:
        held = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:8])
        raise InputError(
            f"{path}: it must hold DeepRF's result, 2 × N, or one vector such as rf, of up to "
            f"{MAX_SAMPLES:,} samples; it holds {held or 'nothing'}"
        )
    return Stored(arrays[found[0]], "uT" if found[0].lower() == "b1_ut" else None, duration_s)


def encode(pulse: Waveform) -> bytes:
    """Returns a file with DeepRF's `result`."""
    if (peak := np.abs(pulse.b1_uT).max()) > PEAK_UT * (1 + 1e-6):
        raise InputError(
            f"--format mat holds amplitudes up to {PEAK_UT:g} µT, and this pulse reaches "
            f"{peak:.4g}; use csv"
        )
    result = [2 * np.abs(pulse.b1_uT) / PEAK_UT - 1, np.angle(pulse.b1_uT) / math.pi]
    return of_arrays({"result": np.array(result), "duration_ms": 1000 * pulse.duration_s})


def of_arrays(arrays: dict[str, Any]) -> bytes:
    scipy.io.savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


def _deeprf(path: Path, result: np.ndarray) -> np.ndarray:
    amplitude, phase = result if len(result) == 2 else result.T
    if not (good := (np.abs(amplitude) <= 1 + 1e-5) & np.isfinite(phase)).all():
        sample = good.argmin()
        raise InputError(
            f"{path}: sample {sample + 1} of result is ({amplitude[sample]:g}, {phase[sample]:g}); "
            "it must be an amplitude from -1 to 1, and a phase over π"
        )
    return PEAK_UT * (amplitude + 1) / 2 * np.exp(1j * math.pi * phase)
