"""Pulseq's `.seq` files, through pypulseq."""

import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.envs.files.text import read_text
from jaxrl.envs.pulse.reader import MAX_SAMPLES
from jaxrl.errors import InputError
from jaxrl.experiments.rf.config import SCANNER, RfExport
from jaxrl.experiments.rf.seq_gradients import (
    HZ_PER_MT,
    HZ_PER_UT,
    common_step,
    felt,
    selection,
    up,
)
from jaxrl.experiments.rf.slices import Slice
from jaxrl.experiments.rf.waveform import Stored, Waveform, resample

MAX_STEPS = 10_000_000  # of a raster, in one shape
_ONE_CHANNEL = "and only one channel is simulated; save the pulse of a single channel"


def read(path: Path, block: int | None) -> Stored:
    """Returns the RF pulse of that block, or the only one that the sequence has."""
    text, sequence = read_text(path), _library().Sequence()
    if re.search(r"(?m)^extension[ \t]+RF_SHIMS", text):
        raise InputError(f"{path}: it has RF_SHIMS for several transmit channels, {_ONE_CHANNEL}")
    try:
        if max(map(int, re.findall(r"num_samples\s+(\d+)", text)), default=0) > MAX_STEPS:
            raise ValueError(f"a shape has more samples than the limit of {MAX_STEPS:,}")
        if re.search(r"shape_id[ \d]*$", text.rstrip()):  # pypulseq would wait for the rest
            raise ValueError("it was cut short, in its last shape")
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"File version 1\.5\.1 ")  # it only adds extensions
            plain = Path(folder, "pulse.seq")
            plain.write_bytes(_without_extensions(text).encode("ascii", "replace"))
            sequence.read(str(plain), remove_duplicates=False)
        firsts: dict[Any, int] = {}  # by amplitude and shapes: offsets make no other pulse
        for number, events in sequence.block_events.items():
            if events[1] and block in (None, number):
                firsts.setdefault(tuple(sequence.rf_library.data[events[1]][:4]), number)
        blocks = {number: sequence.get_block(number) for number in list(firsts.values())[:8]}
    except Exception as error:  # its parser raises many kinds
        raise InputError(f"{path}: not a Pulseq file that can be read ({error!r})") from error
    if not blocks:
        raise InputError(f"{path}: it has no RF pulse" + (f" in block {block}" if block else ""))
    if len(blocks) > 1:
        listed = ", ".join(f"{number} ({x.rf.use})" for number, x in blocks.items())
        raise InputError(f"{path}: it has several RF pulses; choose one by --block: {listed}")

    (found,) = blocks.values()
    if restarts := (np.diff(found.rf.t) < 0).sum():  # each channel's times begin again
        raise InputError(f"{path}: its pulse has {restarts + 1} transmit channels, {_ONE_CHANNEL}")
    if found.rf.freq_offset or found.rf.freq_ppm:
        warnings.warn(f"{path}: the pulse's frequency offset is left out", stacklevel=1)
    signal_hz, duration_s = _even_samples(found.rf)
    times_s = (np.arange(len(signal_hz)) + 0.5) * duration_s / len(signal_hz)
    if (mT_m := felt(path, found, found.rf.delay + times_s)) is None:
        changes = 1 + np.flatnonzero(np.abs(np.diff(signal_hz)) > 1e-12)
        signal_hz = signal_hz[:: np.gcd.reduce([len(signal_hz), *changes])]  # the fewest that do
    if len(signal_hz) > MAX_SAMPLES:
        signal_hz, mT_m = (
            resample(signal_hz, MAX_SAMPLES),
            None if mT_m is None else resample(mT_m, MAX_SAMPLES),
        )
    return Stored(signal_hz / HZ_PER_UT, "uT", duration_s, found.rf.use, gradient_mT_m=mT_m)


def encode(pulse: Waveform, found: Slice, config: RfExport) -> tuple[bytes, dict[str, Any]]:
    """Returns the file, and its figures. Each step of the raster gets the pulse's mean over it."""
    pp, raster_s, coarse_s = _library(), config.raster_us / 1e6, config.gradient_raster_us / 1e6
    if pulse.duration_s / len(pulse.b1_uT) < raster_s * (1 - 1e-9):
        raise InputError(
            f"--format seq needs samples of at least --raster-us, {config.raster_us:g} µs; "
            "is --duration-ms in ms?"
        )
    if pulse.duration_s / raster_s > MAX_STEPS:
        raise InputError(f"--raster-us makes more steps than the limit of {MAX_STEPS:,}")
    own = pulse.gradient.hardware if pulse.gradient else None
    most, slew = (own.max_mT_m, own.slew_T_m_s) if own else SCANNER
    system = pp.Opts(
        rf_dead_time=config.dead_time_us / 1e6,
        rf_ringdown_time=config.ringdown_us / 1e6,
        rf_raster_time=raster_s,
        grad_raster_time=coarse_s,
        block_duration_raster=coarse_s,
        max_grad=HZ_PER_MT * (config.max_gradient or most),
        max_slew=1000 * HZ_PER_MT * (config.max_slew or slew),
    )
    length_s = max(up(pulse.duration_s, raster_s), 2 * raster_s)  # pypulseq takes no fewer steps
    samples = resample(pulse.b1_uT, round(length_s / raster_s), length_s / pulse.duration_s)
    isodelay_s = np.nan_to_num(found.isodelay_s, nan=pulse.span_s / 2)
    delay_s, figures = up(system.rf_dead_time, common_step(raster_s)), {}
    gradients: list[Any] = []
    if config.slice_mm is not None or pulse.gradient:
        gradients, delay_s, strength = selection(
            pp, system, pulse, found, config.slice_mm, length_s
        )
        figures["gradient_mT_per_m"] = strength / HZ_PER_MT

    rf = pp.make_arbitrary_rf(
        HZ_PER_UT * samples,
        0,
        no_signal_scaling=True,
        delay=max(delay_s, system.rf_dead_time),
        system=system,
        use=pulse.use,
        center=pulse.duration_s - pulse.last_s(isodelay_s),
    )
    sequence, end_s = pp.Sequence(system), pp.calc_duration(rf, *gradients[:1])
    sequence.add_block(rf, *gradients[:1], pp.make_delay(up(end_s, coarse_s)))
    for rephaser in gradients[1:]:
        sequence.add_block(rephaser)
    with tempfile.TemporaryDirectory() as folder:
        sequence.write(str(path := Path(folder, "pulse.seq")))
        version = sequence.version_major, sequence.version_minor, sequence.version_revision
        return path.read_bytes(), figures | {"pulseq_version": ".".join(map(str, version))}


def _without_extensions(text: str) -> str:
    """Returns a file with no labels, triggers, rotations or the like.

    They do not change a pulse, and pypulseq refuses the whole file for one that it does not know.
    """
    kept, section = [], ""
    for line in map(str.strip, text.splitlines()):
        section = line if line.startswith(("[", "extension")) else section
        if section == "[BLOCKS]" and len(cells := line.split()) == 8 and cells[0].isdigit():
            line = " ".join([*cells[:7], "0"])  # the eighth cell is the block's first extension
        if not section.startswith(("[EXTENSIONS]", "extension")):
            kept.append(line)
    return "\n".join([*kept, "", ""])  # without an empty last line, pypulseq would read for ever


def _even_samples(rf: Any) -> tuple[np.ndarray, float]:
    """Returns the pulse in samples of equal length, and its duration."""
    signal, duration_s = rf.signal, float(f"{2 * rf.t[0] * len(rf.t):.9g}")
    if not np.allclose(rf.t, rf.t[0] * (2 * np.arange(len(rf.t)) + 1), rtol=1e-6, atol=0):
        duration_s = rf.shape_dur  # it is given by its corners, as a block pulse is
        signal = np.interp((np.arange(2048) + 0.5) / 2048 * duration_s, rf.t, signal)
    return signal, duration_s


def _library() -> Any:
    try:
        import pypulseq
    except ImportError as error:
        raise InputError('.seq files need the extra: pip install "PATH/jaxrl[pulseq]"') from error
    return pypulseq
