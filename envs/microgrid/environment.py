"""The microgrid as a gymnax environment: it draws the devices, and steps the model."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import threefry_2x32

from jaxrl.environment import Transition
from jaxrl.envs.lean_gymnax import environment, spaces
from jaxrl.envs.microgrid.model import NUM_ACTIONS, advance
from jaxrl.envs.microgrid.observation import names, observe
from jaxrl.envs.microgrid.params import PRESETS, Params
from jaxrl.envs.microgrid.state import Devices, State, end, first_day, midnight
from jaxrl.envs.series import load_series, parse_days
from jaxrl.errors import InputError, unknown
from jaxrl.utils import after, any_in_vmap, select

MAX_DEVICES = 100_000


class Microgrid(environment.Environment):
    """The gymnax environment.

    `data` is a series, or the path of its file; without one it is synthetic. `days` are those
    that episodes may have, such as "0-49,60-302"; by default all.
    """

    episode_metrics = ()  # its `info` describes steps, not episodes

    def __init__(
        self,
        data: Any = None,
        preset: str = "realistic",
        days: Any = None,
        houses: Annotated[int, "heated houses"] = 100,
        loads: Annotated[int, "loads that respond to the price"] = 150,
    ):
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        for name, count in (("houses", houses), ("loads", loads)):
            if not 1 <= count <= MAX_DEVICES:
                raise InputError(f"env.{name} must be from 1 to {MAX_DEVICES}, not {count}")
        data = load_series(data)
        self.series, self.preset, self.houses, self.loads = data, preset, houses, loads
        self.days: Sequence[int] = range(data.days) if days is None else parse_days(days, data.days)

    def own_data(self) -> tuple[str, Sequence[str], np.ndarray]:
        """Returns a name, the columns and the rows of a table that gives this same `data`."""
        columns, rows = self.series.table()
        return "series", columns, rows

    @property
    def default_params(self) -> Params:
        series = jax.device_put(self.series)
        return Params(series, jax.device_put(np.array(self.days)), **PRESETS[self.preset])

    def evaluation_params(self, params: Params) -> Params:
        return params.replace(testing=True)

    @property
    def num_actions(self) -> int:
        return NUM_ACTIONS

    def action_space(self, params: Params | None = None) -> spaces.Discrete:
        return spaces.Discrete(NUM_ACTIONS)

    def observation_space(self, params: Params | None = None) -> spaces.Box:
        params = self.default_params if params is None else params
        return spaces.Box(-np.inf, np.inf, (self.houses + len(names(params)),))

    def reset_env(self, key: Array, params: Params) -> tuple[Array, State]:
        state = midnight(*self._draw(key, params), params)
        return observe(state, params), state

    def step_env(
        self, key: Array, state: State, action: Array, params: Params
    ) -> tuple[Array, State, Array, Array, dict[str, Array]]:
        state, info = advance(state, action, _uniform(key, self.loads), params)
        return observe(state, params), state, info.pop("reward"), state.time >= end(state), info

    @partial(jax.jit, static_argnames="self")
    def step(
        self, key: Array, state: State, action: Array, params: Params | None = None
    ) -> Transition:
        """As gymnax's, but a CPU draws new devices, which is slow, only at an episode's end."""
        params = self.default_params if params is None else params
        step_key, reset_key = jax.random.split(key)
        final_obs, state, reward, done, info = self.step_env(step_key, state, action, params)

        def restart() -> tuple[Array, State]:
            if params.carry_over:
                fresh = midnight(first_day(reset_key, params), state.devices, params)
                fresh = fresh.replace(battery_kwh=state.battery_kwh)
                obs = observe(fresh, params)
            else:
                obs, fresh = self.reset_env(reset_key, params)
            return select(done, (obs, fresh.replace(slots=None)), going_on)

        # The slots are most of the state, and need no clearing: each hour overwrites its own.
        going_on = final_obs, state.replace(slots=None)
        obs, rest = jax.lax.platform_dependent(
            cpu=lambda: jax.lax.cond(any_in_vmap(after(reward, done)), restart, lambda: going_on),
            default=restart,
        )
        truncated = jnp.zeros_like(done)
        info |= {"final_observation": final_obs, "terminated": done, "truncated": truncated}
        return obs, rest.replace(slots=state.slots), reward, done, truncated, info

    def observe(self, key: Array, state: State, action: Array | None, params: Params) -> Array:
        return observe(state, params)

    def is_truncated(self, state: State, params: Params) -> Array:
        return jnp.array(False)

    def _draw(self, key: Array, p: Params) -> tuple[Array, Devices]:
        day_key, house_key, indoor_key, load_key = jax.random.split(key, 4)
        house = jax.random.normal(house_key, (4, self.houses))
        load = jax.random.normal(load_key, (2, self.loads))
        indoor_c = jax.random.uniform(
            indoor_key, (self.houses,), minval=p.start_min_c, maxval=p.start_max_c
        )
        return first_day(day_key, p), Devices(
            c_a=p.c_a + p.c_a_std * house[0],
            c_m=p.c_m + p.c_m_std * house[1],
            q=p.q + p.q_std * house[2],
            power=p.power + p.power_std * house[3],
            indoor_c=indoor_c,
            mass_c=indoor_c,
            sensitivity=jnp.maximum(0, p.sensitivity + p.sensitivity_std * load[0]),
            patience=jnp.maximum(1, jnp.trunc(p.patience + p.patience_std * load[1])),
        )


def _uniform(key: Array, size: int) -> Array:
    """Returns uniform draws from both words of each hash; JAX's own makes one draw of the two."""
    bits = threefry_2x32(jax.random.key_data(key)[-2:], jnp.arange(size, dtype=jnp.uint32))
    return (bits >> 8).astype(float) / 2**24
