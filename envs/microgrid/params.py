"""The microgrid's constants, and its presets."""

import jax
from flax import struct
from jax import Array

from jaxrl.envs.series import HOURS, Series
from jaxrl.errors import InputError
from jaxrl.settings import setting

BASE_LOAD_KWH = (
    *(0.4, 0.3, 0.2, 0.2, 0.2, 0.2, 0.3, 0.5, 0.6, 0.6, 0.5, 0.5),
    *(0.5, 0.4, 0.4, 0.6, 0.8, 1.4, 1.2, 0.9, 0.8, 0.6, 0.5, 0.4),
)
_LATEST = {"max_c": 24.0, "sub_steps": 1, "c_a": 0.01, "c_a_std": 0.003}
PRESETS: dict[str, dict] = {
    "paper": {},
    "latest": _LATEST,
    "realistic": {
        **_LATEST,
        "start_min_c": 19.0,
        "start_max_c": 20.0,  # as their thermostats keep them
        "export_cents": -0.09,
        "observe_outdoor": True,
        "causal": True,
        "episode_days": 7,
        "accounts": True,
        "lookback": True,
    },
}


class Params(struct.PyTreeNode):
    """The grid's constants, at the preset `paper`."""

    series: Series = struct.field(metadata={"setting": False})
    days: Array  # those that episodes may have

    min_c: float = setting(19.0, unit="°C", help="a colder house is always heated")
    max_c: float = setting(25.0, unit="°C", help="a house this warm never is")
    start_min_c: float = setting(15.0, unit="°C", help="the coldest house at the start")
    start_max_c: float = setting(24.0, unit="°C", help="the warmest house at the start")
    sub_steps: int = setting(2, 1, 60, static=True, help="steps of heating in an hour")
    c_a: float = setting(0.004, 0, 1, help="indoor air's coupling to outdoor air, per sub-step")
    c_a_std: float = setting(0.0008, 0, help="the spread of c_a among devices")
    c_m: float = setting(0.3, 0, 1, help="its coupling to the building's mass, per sub-step")
    c_m_std: float = setting(0.004, 0, help="the spread of c_m among devices")
    q: float = setting(0.0, unit="°C", help="other heat in a sub-step")
    q_std: float = setting(0.01, 0, help="the spread of q among devices")
    power: float = setting(1.5, 0, unit="kWh", help="a heater's hour, and its °C in a sub-step")
    power_std: float = setting(0.01, 0, help="the spread of power among devices")

    base_load_kwh: tuple[float, ...] = setting(
        BASE_LOAD_KWH, 0, static=True, unit="kWh", help="a load in each hour"
    )
    sensitivity: float = setting(0.4, help="the share of a load that moves for each tier")
    sensitivity_std: float = setting(0.3, 0, help="the spread of sensitivity among devices")
    patience: float = setting(10.0, unit="hours", help="how long a load waits")
    patience_std: float = setting(6.0, 0, help="the spread of patience among devices")

    capacity_kwh: float = setting(500.0, 0, unit="kWh", help="what the battery holds")
    rate_kwh: float = setting(250.0, 0, unit="kWh", help="the most that it moves in an hour")
    efficiency: float = setting(0.9, 0, 1, help="the share that it keeps, each way")

    price_cents: float = setting(5.48, unit="cents/kWh", help="paid by loads at the market tier")
    tier_cents: float = setting(1.5, unit="cents/kWh", help="the step between price tiers")
    max_counter: int = setting(4, 1, help="tiers that may add up above the market's")
    heating_cents: float = setting(3.2, unit="cents/kWh", help="paid by houses")
    wind_cents: float = setting(3.2, unit="cents/kWh", help="what wind costs")
    export_cents: float = setting(0.09, unit="cents/kWh", help="earned over the selling price")
    import_cents: float = setting(0.97, unit="cents/kWh", help="paid over the buying price")
    reward_cents: float = setting(10_000.0, 1e-6, unit="cents", help="the profit of a reward of 1")

    observe_outdoor: bool = setting(False, static=True, help="show the outdoor temperature")
    causal: bool = setting(
        False, static=True, help="show wind and prices with no later hour's help"
    )
    episode_days: int = setting(1, 1, 366, static=True, help="days in a row, where there are any")
    accounts: bool = setting(
        False, static=True, help="exact energy, a battery that trades, refunds and a settlement"
    )
    carry_over: bool = setting(
        False, static=True, help="an episode inherits the last one's houses, loads and battery"
    )
    solar_cents: float = setting(0.0, unit="cents/kWh", help="what a series' solar_kwh costs")
    lookback: bool = setting(
        False, static=True, help="with accounts: show the day before an episode"
    )
    testing: bool = struct.field(default=False, pytree_node=False, metadata={"setting": False})

    def check(self) -> None:
        """Raises `InputError` if the constants cannot hold together."""
        if len(self.base_load_kwh) != HOURS:
            raise InputError(
                f"env.base_load_kwh needs {HOURS} values, not {len(self.base_load_kwh)}"
            )
        if self.accounts and not (self.sub_steps == 1 and self.causal and self.observe_outdoor):
            raise InputError(
                "env.accounts needs env.sub_steps=1, env.causal and env.observe_outdoor, "
                "as the preset realistic has them"
            )
        if self.accounts and self.carry_over:
            raise InputError("env.carry_over would keep a battery that env.accounts has sold")
        low, high, first, last = self.min_c, self.max_c, self.start_min_c, self.start_max_c
        if any(isinstance(x, jax.core.Tracer) for x in (low, high, first, last)):
            return
        if low >= high:
            raise InputError(f"env.min_c={low:g} must be below env.max_c={high:g}")
        if first > last:
            raise InputError(f"env.start_min_c={first:g} must not pass env.start_max_c={last:g}")
