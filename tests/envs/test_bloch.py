import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from jaxrl import InputError
from jaxrl.envs.bloch import GAMMA, energy, magnetization, rephase


def by_matrices(b1_uT, duration_s, offsets_hz):
    """One rotation matrix after another, in float64."""
    m, dt = np.tile([0.0, 0.0, 1.0], (len(offsets_hz), 1)), duration_s / len(b1_uT)
    for b in b1_uT:
        axes = np.broadcast_arrays(-GAMMA * b.real, GAMMA * b.imag, -2 * np.pi * offsets_hz)
        m = Rotation.from_rotvec(dt * np.stack(axes, axis=-1)).apply(m)
    return m


def noise(generator, *shape):
    return generator.normal(size=shape) + 1j * generator.normal(size=shape)


def scans(function, *arguments):
    return "scan" in str(jax.make_jaxpr(function)(*arguments))


@pytest.mark.parametrize("seed", range(8))
def test_both_paths_match_rotation_matrices_on_random_lengths_bands_and_angles(seed):
    generator = np.random.default_rng(seed)
    samples = [1, 2, 7, 256, *generator.integers(9, 400, 4)][seed]
    dt = generator.uniform(1e-6, 5e-5)
    turn = 10 ** generator.uniform(-2, 1.2) / np.sqrt(samples)  # up to several turns in a sample
    b1_uT = noise(generator, samples) * turn / (GAMMA * dt)
    low, high = np.sort(generator.uniform(-0.3, 0.3, 2)) / dt
    offsets = generator.uniform(low, high, generator.choice([5, 60, 700]))  # in no order
    expected = by_matrices(b1_uT, samples * dt, offsets)
    for given in (offsets, jnp.asarray(offsets)):
        found = magnetization(b1_uT, samples * dt, given)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_path_is_chosen_by_what_is_known_and_what_pays():
    pulse, near, far = jnp.ones(16), np.linspace(-1e3, 1e3, 50), np.linspace(-1e6, 1e6, 50)
    assert not scans(lambda b: magnetization(b, 1e-3, near), pulse)
    assert scans(lambda b: magnetization(b, 1e-3, far), pulse)
    assert scans(lambda b: magnetization(b, 1e-3, near, t2_s=0.1), pulse)
    assert scans(lambda offsets: magnetization(pulse, 1e-3, offsets), near)
    assert scans(lambda duration_s: magnetization(pulse, duration_s, near), 1e-3)


def test_a_hard_pulse_nutates_about_the_effective_field():
    offsets, scales = np.linspace(-4000, 4000, 801), np.array([0.5, 1.0])
    rabi = GAMMA * 9.0 * scales[:, None]
    rate = np.hypot(rabi, 2 * np.pi * offsets)
    m = magnetization(np.full(20, 9.0), 1e-3, offsets, scales)
    np.testing.assert_allclose(
        m[..., 2], 1 - 2 * (rabi / rate * np.sin(rate * 5e-4)) ** 2, atol=1e-5
    )
    np.testing.assert_allclose(m[:, 400, 1], np.sin(rabi[:, 0] * 1e-3), atol=1e-5)


def test_free_decay_follows_t1_t2_and_the_offset():
    dt, offset = 1e-4, np.array([0.0, 3.0])
    b1_uT = np.r_[np.pi / 2 / (GAMMA * dt), np.zeros(499)]
    m = magnetization(b1_uT, 500 * dt, offset, t1_s=0.2, t2_s=0.04)
    precession = np.exp(-2j * np.pi * offset * (499 + 2 / np.pi) * dt)
    np.testing.assert_allclose(m[:, 0] + 1j * m[:, 1], 1j * precession / np.e**1.25, atol=1e-4)
    np.testing.assert_allclose(m[:, 2], 1 - np.exp(-0.25), atol=1e-4)


def test_rephasing_lines_up_a_small_symmetric_pulse():
    offsets = np.linspace(-500, 500, 5)
    m = rephase(magnetization(np.full(16, 0.1), 1e-3, jnp.asarray(offsets)), 1e-3, offsets)
    np.testing.assert_allclose(m[:, 0], 0, atol=1e-5)
    np.testing.assert_allclose(m[:, 1], GAMMA * 1e-4 * np.sinc(offsets * 1e-3), rtol=1e-3)


@pytest.mark.parametrize("path", ["fast", "plain", "relaxing"])
def test_gradients_match_differences_at_zero_field_and_at_large_angles(path):
    generator, offsets = np.random.default_rng(0), np.linspace(-2000, 2000, 41)
    given = offsets if path == "fast" else jnp.asarray(offsets)
    t1_s = 1e9 if path == "relaxing" else None
    weights, direction = generator.normal(size=(41, 3)), noise(generator, 6)
    pulses = noise(generator, 3, 6) * np.array([[0], [5], [150]])

    def slope(b1_uT):
        def total(step):
            return (magnetization(b1_uT + step * direction, 1e-3, given, 1, t1_s) * weights).sum()

        return jax.grad(total)(0.0)

    def exact(b1_uT):
        ahead, behind = (by_matrices(b1_uT + s * direction, 1e-3, offsets) for s in (1e-5, -1e-5))
        return ((ahead - behind) * weights).sum() / 2e-5

    found = jax.jit(jax.vmap(slope))(pulses)
    np.testing.assert_allclose(found, list(map(exact, pulses)), rtol=1e-3, atol=1e-5)


def test_it_matches_the_original_with_relaxation(shared):
    pulse = pd.read_csv(shared / "data/rf/inversion.deeprf.csv")
    profile = pd.read_csv(shared / "data/rf/inversion.deeprf.relaxed-profile.csv")
    b1_uT = (pulse["amplitude_uT"] * np.exp(1j * pulse["phase_rad"])).to_numpy()
    m = magnetization(b1_uT, 5.12e-3, profile["offset_hz"].to_numpy(), 0.8, 0.3, 0.02)
    np.testing.assert_allclose(m, profile[["mx", "my", "mz"]], atol=1e-4)


def test_energy_is_in_gauss_squared_microseconds():
    assert energy(np.full(7, 6 + 8j), 2e-3) == pytest.approx(0.1**2 * 2000)


def test_impossible_arguments_are_refused():
    with pytest.raises(InputError, match="offsets_hz"):
        magnetization(np.ones(4), 1e-3, np.zeros((2, 2)))
    with pytest.raises(InputError, match="t2_s"):
        magnetization(np.ones(4), 1e-3, np.zeros(2), t2_s=0)
