"""Magnetization and energy of pulses.

A sample `b`, in µT and lasting `dt`, turns a spin at the offset `f` by the rotation vector
(−γ·Re b·dt, +γ·Im b·dt, −2π·f·dt). Rotations are unit quaternions (w, x, y, z), which are the
Cayley-Klein parameters α = w − iz and β = y − ix of Pauly et al. (1991).
"""

import math
import numbers
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.envs.bloch import rotations
from jaxrl.envs.bloch.rotations import Quaternion
from jaxrl.errors import InputError

GAMMA = 2 * math.pi * 42.5775  # the proton's, in rad/s/µT
_CACHED_OFFSETS = 32_000  # pulses times offsets whose arrays stay in a CPU's cache


class Gradient(NamedTuple):
    """A gradient that varies: a spin at the offset f precesses at f·`scale` + `off_resonance_hz`.

    Both broadcast against the pulses. The fast path needs a `ceiling`: numbers that neither
    |scale| nor its mean over a pulse exceeds.
    """

    scale: ArrayLike
    off_resonance_hz: ArrayLike = 0.0
    ceiling: tuple[float, float] | None = None


def magnetization(
    b1_uT: ArrayLike,
    duration_s: ArrayLike,
    offsets_hz: ArrayLike,
    b1_scale: ArrayLike = 1.0,
    t1_s: ArrayLike | None = None,
    t2_s: ArrayLike | None = None,
    gradient: Gradient | None = None,
) -> Array:
    """Returns Mx, My and Mz after pulses `[..., N]`, from equilibrium: `[..., offsets, 3]`.

    The result is not rephased. `b1_scale` broadcasts against the pulses' leading axes.
    The fast path serves float32 without relaxation, when the offsets and the duration are
    NumPy's or Python's numbers. Otherwise the samples are scanned one by one.
    """
    return response(b1_uT, duration_s, offsets_hz, b1_scale, t1_s, t2_s, gradient)


def response(
    b1_uT: ArrayLike,
    duration_s: ArrayLike,
    offsets_hz: ArrayLike,
    b1_scale: ArrayLike = 1.0,
    t1_s: ArrayLike | None = None,
    t2_s: ArrayLike | None = None,
    gradient: Gradient | None = None,
    echo: bool = False,
) -> Array:
    """Returns the `magnetization`. With `echo` and no relaxation, β²'s two parts follow Mz."""
    b1_uT = jnp.asarray(b1_uT)
    if b1_uT.ndim == 0 or b1_uT.shape[-1] == 0 or np.ndim(offsets_hz) != 1:
        raise InputError(
            "b1_uT must be [..., samples] and offsets_hz [offsets], "
            f"not {b1_uT.shape} and {np.shape(offsets_hz)}"
        )
    for name, time in {"duration_s": duration_s, "t1_s": t1_s, "t2_s": t2_s}.items():
        if isinstance(time, numbers.Real) and not time > 0:
            raise InputError(f"{name} must be above 0, not {time}")

    dt = duration_s / b1_uT.shape[-1]
    turns = b1_uT * (GAMMA * dt * jnp.asarray(b1_scale)[..., None])
    samples, ceiling = (
        [-turns.real, turns.imag],
        (1.0, 1.0) if gradient is None else gradient.ceiling,
    )
    if gradient is not None:
        if np.shape(gradient.scale)[-1:] not in ((), b1_uT.shape[-1:]):
            raise InputError(
                f"the gradient's scale must be [..., {b1_uT.shape[-1]}], as the pulse is, "
                f"not {np.shape(gradient.scale)}"
            )
        shift = -2 * math.pi * dt * jnp.asarray(gradient.off_resonance_hz)
        samples = list(jnp.broadcast_arrays(*samples, jnp.asarray(gradient.scale), shift))
    if t1_s is not None or t2_s is not None:
        decays = (0.0 if time is None else dt / time for time in (t1_s, t2_s))
        return _relax(samples, -2 * math.pi * dt * jnp.asarray(offsets_hz), *decays)
    if isinstance(offsets_hz, Array) or isinstance(dt, Array):
        return _scan(samples, -2 * math.pi * dt * jnp.asarray(offsets_hz), echo)
    z, single = -2 * math.pi * dt * np.asarray(offsets_hz, float), samples[0].dtype == jnp.float32
    plan = rotations.plan(b1_uT.shape[-1], z, *ceiling) if ceiling and single else None
    if plan is None:
        return _scan(samples, z, echo)
    return _interpolate(samples, plan, math.ceil(_CACHED_OFFSETS / len(z)), echo)


def rephase(m: ArrayLike, duration_s: ArrayLike, offsets_hz: ArrayLike) -> Array:
    """Returns a magnetization `[..., offsets, 3]` with Mx + iMy multiplied by exp(iπ·f·T)."""
    mx, my, mz = jnp.unstack(jnp.asarray(m), axis=-1)
    turned = (mx + 1j * my) * jnp.exp(1j * math.pi * duration_s * jnp.asarray(offsets_hz))
    return jnp.stack([turned.real, turned.imag, mz], axis=-1)


def energy(b1_uT: Array | np.ndarray, duration_s: float) -> Array | np.ndarray:
    """Returns the integral of |b|² in G²·µs, `[...]`, for pulses `[..., N]`."""
    return (b1_uT.real**2 + b1_uT.imag**2).mean(-1) * (1e-4 * duration_s * 1e6)


@partial(jax.jit, static_argnames=("block", "echo"))
def _interpolate(samples: Sequence[Array], plan: rotations.Plan, block: int, echo: bool) -> Array:
    """A CPU takes many pulses a `block` at a time, and works each out again for the gradient."""
    *batch, length = samples[0].shape

    def whole(samples: Sequence[Array]) -> Array:
        return _tipped(rotations.compose(samples, plan), echo)

    def in_blocks(samples: Sequence[Array]) -> Array:
        rows = [jnp.pad(v.reshape(count, -1), [(0, -count % block), (0, 0)]) for v in samples]
        m = jax.lax.map(jax.checkpoint(whole), [v.reshape(-1, block, length) for v in rows])
        return jax.lax.collapse(m, 0, 2)[:count].reshape(*batch, *m.shape[2:])

    if (count := math.prod(batch)) < 4 * block:
        return whole(samples)
    return jax.lax.platform_dependent(samples, cpu=in_blocks, default=whole)


@partial(jax.jit, static_argnames="echo")
def _scan(samples: Sequence[Array], z: Array, echo: bool) -> Array:
    def advance(total: Quaternion, sample: list[Array]) -> tuple[Quaternion, None]:
        return rotations.multiply(_rotation(sample, z), total), None

    zero = jnp.zeros((*samples[0].shape[:-1], len(z)), jnp.result_type(*samples, z))
    start: Quaternion = (zero + 1, zero, zero, zero)
    return _tipped(jax.lax.scan(advance, start, _in_time(samples))[0], echo)


@jax.jit
def _relax(samples: Sequence[Array], z: Array, t1_decay: Array, t2_decay: Array) -> Array:
    def advance(m: tuple[Array, ...], sample: list[Array]) -> tuple[tuple, None]:
        w, *axis = turn = _rotation(sample, z)
        half = rotations.multiply(turn, (zero, *m))
        _, mx, my, mz = rotations.multiply(half, (w, *(-v for v in axis)))
        kept = jnp.exp(-t2_decay)
        return (kept * mx, kept * my, mz + (mz - 1) * jnp.expm1(-t1_decay)), None

    zero = jnp.zeros((*samples[0].shape[:-1], len(z)), jnp.result_type(*samples, z))
    return jnp.stack(jax.lax.scan(advance, (zero, zero, zero + 1), _in_time(samples))[0], axis=-1)


def _in_time(samples: Sequence[Array]) -> list[Array]:
    """Returns each as `[N, ..., 1]`, to be scanned and broadcast against the offsets."""
    return [jnp.moveaxis(v, -1, 0)[..., None] for v in samples]


def _rotation(sample: list[Array], z: Array) -> Quaternion:
    x, y, z = *sample[:2], rotations.precession(z, sample[2:])
    angle = jnp.sqrt(jnp.maximum(x * x + y * y + z * z, 1e-20))  # the root has no slope at 0
    scale = jnp.sin(angle / 2) / angle
    return jnp.cos(angle / 2), scale * x, scale * y, scale * z


def _tipped(turn: Quaternion, echo: bool) -> Array:
    """Returns where a rotation takes (0, 0, 1). Dividing by its norm undoes rounding's drift."""
    w, x, y, z = turn
    up, down = w * w + z * z, x * x + y * y
    scale = 1 / (up + down)
    m = 2 * scale * (x * z + w * y), 2 * scale * (y * z - w * x), scale * (up - down)
    squared = (scale * (y * y - x * x), -2 * scale * x * y) if echo else ()
    return jnp.stack([*m, *squared], axis=-1)
