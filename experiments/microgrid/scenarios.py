"""`jaxrl microgrid replay`: the environment's own step, on given devices, actions and draws."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxrl.envs import microgrid
from jaxrl.envs.files.text import read_json
from jaxrl.envs.microgrid.model import NUM_ACTIONS, advance
from jaxrl.envs.microgrid.observation import GRID_OBSERVATIONS, names, observe
from jaxrl.envs.microgrid.params import PRESETS, Params
from jaxrl.envs.microgrid.state import Devices, State, midnight
from jaxrl.envs.series import HOURS, Series, load_series
from jaxrl.errors import InputError, nearest, unknown
from jaxrl.experiments.microgrid import figures
from jaxrl.experiments.microgrid.config import MicrogridReplay
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder

_TCL_FIELDS = ("c_a", "c_m", "q", "power", "indoor_c", "mass_c")
_COLUMNS = (
    *("scenario", "hour", "action", "reward", "tier", "wind_kwh", "load_kwh", "budget_kwh"),
    *("tcl_kwh", "tcls_on", "bought_kwh", "sold_kwh", "price_counter", "battery_kwh"),
    *("deferred_kwh", "indoor_mean_c", "mass_mean_c", "obs_tcl_mean"),
    *(f"obs_{name}" for name in GRID_OBSERVATIONS),
)


@dataclasses.dataclass(frozen=True)
class Scenario:
    name: str
    params: Params
    day: np.ndarray
    battery_kwh: np.ndarray
    devices: Devices
    actions: np.ndarray  # [24]
    draws: np.ndarray  # [24, M]


def replay(config: MicrogridReplay) -> Result:
    """Returns `hours`, with a row for each scenario and hour."""
    scenarios = read_scenarios(config.scenarios, load_series(config.data))
    folder = Folder(config, ["hours.csv", "flows.png"])

    days = [
        pd.DataFrame(
            jax.device_get(_play(s.params, s.day, s.battery_kwh, s.devices, s.actions, s.draws))
        ).assign(scenario=s.name)
        for s in scenarios
    ]
    hours = pd.concat(days, ignore_index=True)[list(_COLUMNS)]
    folder.write_table("hours.csv", hours)
    folder.write_figure("flows.png", figures.flows(days[0], scenarios[0].params, scenarios[0].name))
    summary = {
        "returns": {day["scenario"][0]: float(day["reward"].sum()) for day in days},
        "synthetic": config.data is None,
    }
    return folder.finish(Result(summary, {"hours": hours}))


@jax.jit
def _play(
    params: Params, day: Array, battery_kwh: Array, devices: Devices, actions: Array, draws: Array
) -> dict[str, Array]:
    def hour(state: State, given: tuple[Array, Array]) -> tuple[State, dict[str, Array]]:
        houses, grid = jnp.split(observe(state, params), [len(devices.power)])
        seen = {f"obs_{name}": x for name, x in zip(names(params), grid, strict=True)}
        state, info = advance(state, *given, params)
        return state, {**info, **seen, "obs_tcl_mean": houses.mean(), "action": given[0]}

    start = midnight(day, devices, params).replace(battery_kwh=battery_kwh)
    return jax.lax.scan(hour, start, (actions, draws))[1]


def read_scenarios(path: Path, series: Series) -> list[Scenario]:
    """Returns the scenarios of a JSON file, all checked."""
    entries = read_json(path)
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path}: it must hold a list of one or more scenarios")
    presets = {name: microgrid.Microgrid(series, name).default_params for name in PRESETS}
    scenarios: dict[str, Scenario] = {}
    for number, entry in enumerate(entries, 1):
        try:
            scenario = _scenario(entry, presets, series.days)
            if scenarios.setdefault(scenario.name, scenario) is not scenario:
                raise InputError(f"the name {scenario.name!r} is used twice")
        except InputError as error:
            raise InputError(f"{path}, scenario {number}: {error}") from None
    return list(scenarios.values())


def _scenario(entry: object, presets: dict[str, Params], days: int) -> Scenario:
    name, preset = _field(entry, "name"), str(_field(entry, "preset"))
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"name must be text, not {name!r}")
    if (params := presets.get(preset.strip().lower())) is None:
        raise unknown("preset", preset, presets)

    houses = len(_numbers(entry, "tcls.power", (None,), 0))
    sensitivity = _numbers(entry, "loads.sensitivity", (None,), 0)
    return Scenario(
        name=name,
        params=params.replace(episode_days=1),
        day=_numbers(entry, "day", (), 0, days - 1, whole=True),
        battery_kwh=_numbers(entry, "battery_kwh", (), 0, params.capacity_kwh),
        devices=Devices(
            **{field: _numbers(entry, f"tcls.{field}", (houses,)) for field in _TCL_FIELDS},
            sensitivity=sensitivity,
            patience=_numbers(entry, "loads.patience", sensitivity.shape, 1),
        ),
        actions=_numbers(entry, "actions", (HOURS,), 0, NUM_ACTIONS - 1, whole=True),
        draws=_numbers(entry, "draws", (HOURS, len(sensitivity)), 0, 1),
    )


def _field(value: object, path: str) -> Any:
    """Returns the value at a dotted path into JSON objects."""
    for key in path.split("."):
        if not isinstance(value, dict) or not value:
            raise InputError(f"{path} is missing")
        if key not in value:
            raise InputError(f"{path} is missing; the nearest there is {nearest(key, value)!r}")
        value = value[key]
    return value


def _numbers(
    entry: object,
    path: str,
    shape: tuple[int | None, ...],
    low: float = -1e30,
    high: float = 1e30,
    whole: bool = False,
) -> Any:
    """Returns an array of `shape`, in which `None` is any length above 0."""
    cells = np.array(_field(entry, path), dtype=object)
    fits = cells.ndim == len(shape) and all(
        n in (None, m) for n, m in zip(shape, cells.shape, strict=True)
    )
    if not fits or not cells.size:
        lengths = " lists of ".join(str(n or "a list of") for n in shape)
        raise InputError(f"{path} must be {f'{lengths} numbers' if shape else 'one number'}")
    for index, x in np.ndenumerate(cells):
        if type(x) not in (int, float) or not low <= x <= high or (whole and x != int(x)):
            bounds = f" from {low:g}" if low > -1e30 else ""
            bounds += f" to {high:g}" if high < 1e30 else ""
            raise InputError(
                f"{path}{''.join(f'[{i}]' for i in index)} must be a "
                f"{'whole' if whole else 'finite'} number{bounds}, not {x!r:.40}"
            )
    return cells.astype(np.int32 if whole else np.float32)
