"""`jaxrl rf simulate` and `export`: the commands that take one pulse and no problem."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrl.envs import bloch
from jaxrl.experiments.rf import figures, files
from jaxrl.experiments.rf.config import RfExport, RfSimulate
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.utils import in_float64

__all__: list[str] = []


def simulate(config: RfSimulate) -> Result:
    """Returns a pulse's `profile`, by the plain simulator in float64."""
    b1_uT, duration_s = files.read_pulse(config.pulse), config.duration_ms / 1000
    folder = Folder(config, ["profile.csv", "profile.png"])

    low, high, count = config.offsets_hz
    offsets, scales = np.linspace(low, high, int(count)), np.array(config.scales(), float)
    t1_s, t2_s = (None if ms is None else ms / 1000 for ms in (config.t1_ms, config.t2_ms))
    with in_float64():
        m = bloch.magnetization(b1_uT, duration_s, jnp.asarray(offsets), scales, t1_s, t2_s)
        m = bloch.rephase(m, duration_s, offsets) if config.rephase else m
    profile = pd.DataFrame(np.reshape(np.asarray(m), (-1, 3)), columns=["mx", "my", "mz"])
    profile.insert(0, "b1_scale", np.repeat(scales, len(offsets)))
    profile.insert(0, "offset_hz", np.tile(offsets, len(scales)))
    folder.write_table("profile.csv", profile)
    folder.write_figure("profile.png", figures.simulation(b1_uT, duration_s, profile))
    return folder.finish(Result(_summary(b1_uT, duration_s), {"profile": profile}))


def export(config: RfExport) -> Result:
    """Returns the `pulse`, and writes it in another format."""
    b1_uT, duration_s = files.read_pulse(config.pulse), config.duration_ms / 1000
    name, pulse = f"pulse.{config.format}", files.table(b1_uT)
    encode = {"seq": files.as_pulseq, "mat": files.as_deeprf}.get(config.format)
    data = encode and encode(b1_uT, duration_s)
    folder = Folder(config, [name])
    if data:
        folder.write(name, data)
    else:
        folder.write_table(name, pulse)
    return folder.finish(Result({**_summary(b1_uT, duration_s), "file": name}, {"pulse": pulse}))


def _summary(b1_uT: np.ndarray, duration_s: float) -> dict[str, object]:
    return {
        "samples": len(b1_uT),
        "energy": float(bloch.energy(b1_uT, duration_s)),
        "peak_uT": float(np.abs(b1_uT).max()),
    }
