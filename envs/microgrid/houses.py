"""The heated houses: which heaters run, and how warm the houses get."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.envs.microgrid.params import Params
from jaxrl.envs.microgrid.state import Devices
from jaxrl.utils import select


def dispatch(houses: Devices, budget: Array, p: Params) -> Array:
    """Returns which heaters run: the coldest houses', until the budget is reached or passed."""
    cut_off = jax.lax.platform_dependent(houses, budget, p, cpu=_by_halving, default=_by_sorting)
    return houses.indoor_c < jnp.clip(cut_off, p.min_c, p.max_c)


def _by_halving(houses: Devices, budget: Array, p: Params) -> Array:
    """Returns a temperature just above the last served house's. A CPU sorts more slowly."""

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        short = jnp.sum(jnp.where(houses.indoor_c < middle, houses.power, 0)) < budget
        return jnp.where(short, middle, low), jnp.where(short, high, middle)

    bounds = (jnp.asarray(p.min_c - 1, float), jnp.asarray(p.max_c + 1, float))
    return jax.lax.fori_loop(0, 24, halve, bounds)[1]  # float32 has 24 bits


def _by_sorting(houses: Devices, budget: Array, p: Params) -> Array:
    indoor_c, power = jax.lax.sort((houses.indoor_c, houses.power), num_keys=1)
    served = jnp.cumsum(power) - power < budget
    return jnp.nextafter(jnp.max(jnp.where(served, indoor_c, -jnp.inf)), jnp.inf)


def heat(houses: Devices, on: Array, outdoor_c: Array, p: Params) -> Devices:
    """Returns the houses an hour later."""
    indoor, mass = houses.indoor_c, houses.mass_c
    for sub_step in range(p.sub_steps):
        exchange = houses.c_a * (outdoor_c - indoor) + houses.c_m * (mass - indoor)
        new_indoor = indoor + exchange + houses.power * on + houses.q
        new_mass = mass + houses.c_m * (new_indoor - mass)
        taken = (sub_step == 0) | (indoor < p.max_c)
        indoor, mass = select(taken, (new_indoor, new_mass), (indoor, mass))
    return houses.replace(indoor_c=indoor, mass_c=mass)
