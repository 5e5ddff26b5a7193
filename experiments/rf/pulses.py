"""`jaxrl rf simulate` and `export`: the commands that take one pulse and no problem."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrl.envs import bloch
from jaxrl.experiments.rf import figures, files, matlab, pulseq, slices, vendors
from jaxrl.experiments.rf.config import RfExport, RfSimulate
from jaxrl.experiments.rf.waveform import Waveform, area_deg
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.utils import in_float64


def simulate(config: RfSimulate) -> Result:
    """Returns a pulse's `profile`, by the plain simulator in float64."""
    pulse = _read(config)
    folder = Folder(config, ["profile.csv", "profile.png"])

    b1_uT, duration_s, found = pulse.b1_uT, pulse.duration_s, slices.describe(pulse)
    reach = abs(found.centre_hz) + 2 * found.width_hz
    reach = 8 / duration_s if math.isnan(reach) else float(f"{reach:.2g}")
    low, high, count = config.offsets_hz or (-reach, reach, 801)
    offsets, scales = np.linspace(low, high, int(count)), np.array(config.scales(), float)
    t1_s, t2_s = (None if ms is None else ms / 1000 for ms in (config.t1_ms, config.t2_ms))
    with in_float64():
        m = bloch.magnetization(b1_uT, duration_s, jnp.asarray(offsets), scales, t1_s, t2_s)
        m = bloch.rephase(m, duration_s, offsets) if config.rephase else m
    profile = pd.DataFrame(np.reshape(np.asarray(m), (-1, 3)), columns=["mx", "my", "mz"])
    profile.insert(0, "b1_scale", np.repeat(scales, len(offsets)))
    profile.insert(0, "offset_hz", np.tile(offsets, len(scales)))
    folder.write_table("profile.csv", profile)
    folder.write_figure("profile.png", figures.simulation(pulse, found, profile))
    return folder.finish(Result(_summary(pulse, found), {"profile": profile}))


def export(config: RfExport) -> Result:
    """Returns the `pulse`, and writes it in another format."""
    pulse, name, data = _read(config), f"pulse.{config.format}", None
    found, table = slices.describe(pulse), files.table(pulse.b1_uT)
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
