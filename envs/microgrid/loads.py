"""The loads that respond to the price: what they put off, and when that falls due."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.envs.microgrid.params import Params
from jaxrl.envs.microgrid.state import DUE, EMPTY, State, clock
from jaxrl.envs.series import HOURS
from jaxrl.utils import any_in_vmap


def base_kwh(p: Params, day: Array, hour: Array, loads: int) -> Array:
    """Returns what one load would use at the market price."""
    if p.series.load_kwh is None:
        return jnp.array(p.base_load_kwh)[hour]
    return p.series.load_kwh[day, hour] / loads


def deferred_kwh(state: State) -> Array:
    """Returns what all loads have put off, less what they have used early."""
    waiting = (state.slots >= 0) * state.shifted_kwh[:, None] * state.devices.sensitivity
    return waiting.sum() if state.early_kwh is None else waiting.sum() + state.early_kwh.sum()


def serve(state: State, markup: Array, draws: Array, p: Params) -> tuple[State, Array]:
    """Returns the state with this hour's slots filled and the due ones emptied, and the kWh used.

    A slot that survives has its draw rescaled to be uniform again, so it is drawn only once.
    """
    sensitivity, patience = state.devices.sensitivity, state.devices.patience
    day, now = clock(state, state.time)
    base = base_kwh(p, day, now, len(draws))
    shifted = jnp.where(jnp.arange(HOURS) == now, base * markup, state.shifted_kwh)

    def age(hour: Array, slots: Array, amount: Array) -> tuple[Array, Array]:
        """Returns an hour's slots after this one, or those of all hours; and what fell due."""
        waited = now - hour
        if state.end is not None:
            waited = jnp.where(hour <= state.time, waited % HOURS, -1)
        draw = jnp.where(waited == 0, draws, slots)
        chance = jnp.clip(waited / patience - amount * markup * sensitivity, 0, 1)
        left = jnp.where(draw <= chance, DUE, (draw - chance) / (1 - chance))
        # Without the barrier, XLA works them out again for each use, and copies the slots.
        left = jax.lax.optimization_barrier(jnp.where((draw < 0) | (waited < 0), EMPTY, left))
        return left, jnp.where(left == DUE, amount, 0)

    def at_once() -> tuple[Array, Array]:
        slots, due = age(jnp.arange(HOURS)[:, None], state.slots, shifted[:, None])
        return slots, due.sum(0)

    def by_hours() -> tuple[Array, Array]:
        """Later hours' slots are not visited, which halves a CPU's work in an average step."""

        def visit(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            hour, slots, returned = loop
            row, due = age(hour, slots[hour], shifted[hour])
            return (
                hour + 1,
                jax.lax.dynamic_update_index_in_dim(slots, row, hour, 0),
                returned + due,
            )

        last = jnp.minimum(state.time, HOURS - 1)
        start = (jnp.int32(0), state.slots, jnp.zeros_like(draws))
        return jax.lax.while_loop(lambda x: any_in_vmap(x[0] <= last), visit, start)[1:]

    slots, returned = jax.lax.platform_dependent(cpu=by_hours, default=at_once)
    if state.end is not None:  # nothing waits for more than a day
        returned += jnp.where(state.slots[now] >= 0, state.shifted_kwh[now], 0)
    wanted = base + sensitivity * (returned - base * markup)
    if p.accounts:
        wanted += state.early_kwh
        state = state.replace(early_kwh=jnp.minimum(0, wanted))
    return state.replace(shifted_kwh=shifted, slots=slots), jnp.maximum(0, wanted).sum()
