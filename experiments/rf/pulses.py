"""`jaxrl rf simulate` and `export`: the commands that take one pulse and no problem."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrl.envs import bloch
from jaxrl.errors import InputError
from jaxrl.experiments.rf import figures, files, matlab, pulseq, slices, vendors
from jaxrl.experiments.rf.config import RfExport, RfSimulate
from jaxrl.experiments.rf.waveform import Waveform, area_deg
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.utils import in_float64


def simulate(config: RfSimulate) -> Result:
    """Returns a pulse's `profile`, by the plain simulator in float64."""
    pulse = _read(config)
    given = {"nominal_mT_m": config.nominal_mt_m, "off_resonance_hz": config.off_resonance_hz}
    if changes := {name: x for name, x in given.items() if x is not None}:
        if not pulse.gradient:
            raise InputError("--nominal-mt-m and --off-resonance-hz need a gradient that varies")
        pulse = pulse.meant_for(dataclasses.replace(pulse.gradient.hardware, **changes))
    folder = Folder(config, ["profile.csv", "profile.png"])

    b1_uT, duration_s, found = pulse.b1_uT, pulse.duration_s, slices.describe(pulse)
    reach = abs(found.centre_hz) + 2 * found.width_hz
    reach = 8 / duration_s if math.isnan(reach) else float(f"{reach:.2g}")
    low, high, count = config.offsets_hz or (-reach, reach, 801)
    offsets, scales = np.linspace(low, high, int(count)), np.array(config.scales(), float)
    t1_s, t2_s = (None if ms is None else ms / 1000 for ms in (config.t1_ms, config.t2_ms))
    tables, own = [], (b1_uT, duration_s)
    for shift_hz in pulse.gradient.hardware.shifts_hz if pulse.gradient else [0.0]:
        with in_float64():
            felt = pulse.felt(shift_hz)
            m = bloch.magnetization(*own, jnp.asarray(offsets), scales, t1_s, t2_s, felt)
            m = bloch.rephase(m, pulse.span_s, offsets) if config.rephase else m
        places = {
            "offset_hz": np.tile(offsets, len(scales)),
            "b1_scale": scales.repeat(len(offsets)),
        }
        parts = dict(zip(("mx", "my", "mz"), np.reshape(np.asarray(m), (-1, 3)).T, strict=True))
        tables.append(
            pd.DataFrame(places | parts | ({"off_resonance_hz": shift_hz} if felt else {}))
        )
    profile = pd.concat(tables, ignore_index=True)
    folder.write_table("profile.csv", profile)
    folder.write_figure("profile.png", figures.simulation(pulse, found, tables[len(tables) // 2]))
    return folder.finish(Result(_summary(pulse, found), {"profile": profile}))


def export(config: RfExport) -> Result:
    """Returns the `pulse`, and writes it in another format."""
    pulse, name, data = _read(config), f"pulse.{config.format}", None
    if pulse.gradient and config.format not in ("seq", "csv"):
        raise InputError(
            f"--format {config.format} cannot hold this pulse's gradient, without which it selects "
            "another slice; use seq or csv"
        )
    found, table = slices.describe(pulse), files.table(pulse.b1_uT, pulse.gradient)
    own: dict[str, Any] = {}
    if config.format == "seq":
        data, own = pulseq.encode(pulse, found, config)
    elif config.format == "mat":
        data = matlab.encode(pulse)
    elif config.format == "pta":
        data = vendors.siemens(pulse, found)
    elif config.format == "bruker":
        suffix, data = vendors.bruker(pulse, found)
        name = f"pulse{suffix}"
    folder = Folder(config, [name])
    if data:
        folder.write(name, data)
    else:
        folder.write_table(name, table)
    return folder.finish(Result({**_summary(pulse, found), **own, "file": name}, {"pulse": table}))


def _read(config: RfSimulate | RfExport) -> Waveform:
    pulse = files.read_pulse(config.pulse, config, config.duration_ms)
    return dataclasses.replace(pulse, use=config.use or pulse.use)


def _summary(pulse: Waveform, found: slices.Slice) -> dict[str, Any]:
    area = area_deg(pulse.b1_uT, pulse.duration_s)
    return {"samples": len(pulse.b1_uT), **slices.summary(pulse, found), "area_deg": area}
