import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import InputError, envs, make_agent, rollout
from jaxrl.envs.files.series import Series
from jaxrl.envs.microgrid import model
from toys import KEY, always


def plain_day(p, day, devices, actions, draws):
    """Yields each hour's flows by the equations of docs/microgrid.md, in loops and with a sort."""
    d = jax.tree.map(lambda x: np.array(x, float), devices)
    indoor, mass, battery, counter, slots = d.indoor_c, d.mass_c, 0.0, 0, []
    for t, action in enumerate(actions):
        level, tier, discharge, charge = action // 20, action % 20 // 4, action % 4 // 2, action % 2
        wind, outdoor, buy, sell = np.array(p.series.values[day, t], float)
        counter += tier - 2
        if counter > 4:
            counter, tier = 4, 2
        markup, base = tier - 2, p.base_load_kwh[t]

        slots += [(t, j, base * s * markup, draws[t, j]) for j, s in enumerate(d.sensitivity)]
        used, waiting = base - base * d.sensitivity * markup, []
        for k, j, x, u in slots:
            chance = np.clip((t - k) / d.patience[j] - x * markup, 0, 1)
            if u <= chance:
                used[j] += x
            else:
                waiting.append((k, j, x, (u - chance) / (1 - chance)))
        slots, load = waiting, np.maximum(0, used).sum()

        budget = max(0, min(level * len(indoor) * 1.5 / 3, wind - load))
        on, before = np.zeros(len(indoor)), 0
        for i in np.argsort(indoor):
            on[i] = indoor[i] < p.min_c or (indoor[i] < p.max_c and before < budget)
            before += d.power[i]
        for i in range(len(indoor)):
            for sub_step in range(p.sub_steps):
                if sub_step == 0 or indoor[i] < p.max_c:
                    exchange = d.c_a[i] * (outdoor - indoor[i]) + d.c_m[i] * (mass[i] - indoor[i])
                    indoor[i] += exchange + d.power[i] * on[i] + d.q[i]
                    mass[i] += d.c_m[i] * (indoor[i] - mass[i])

        heating = on @ d.power
        net, bought, sold = wind - load - heating, 0, 0
        if net > 0 and charge and battery < 500:
            battery += 0.9 * min(net, 250)
            sold, battery = max(0, battery - 500 + max(0, net - 250)), min(battery, 500)
        elif net > 0:
            sold = net
        else:
            drawn = min(-net, battery, 250) * discharge
            battery, bought = battery - drawn, -net - 0.9 * drawn
        profit = load * (5.48 + 1.5 * markup) + 3.2 * (heating - wind)
        yield {
            "reward": (profit + (sell + 0.09) * sold - (buy + 0.97) * bought) / 1e4,
            "load_kwh": load,
            "tcl_kwh": heating,
            "battery_kwh": battery,
            "deferred_kwh": sum(slot[2] for slot in slots),
            "indoor_mean_c": indoor.mean(),
        }


@pytest.mark.parametrize("preset", ["paper", "latest"])
@pytest.mark.parametrize("seed", range(4))
def test_a_day_equals_the_plain_loop(preset, seed):
    rng = np.random.default_rng(seed)
    hours = rng.uniform([0, -20, -2, -2], [[300, 40][seed % 2], 20, 15, 8], (24, 4))
    env, params = envs.make("Microgrid", data=Series.of(hours), preset=preset, houses=12, loads=20)
    _, state = env.reset_env(jax.random.key(seed), params)
    state = state.replace(slots=jnp.array(rng.random((24, 20)), "float32"))  # yesterday's
    actions, draws = rng.integers(80, size=24), rng.random((24, 20), np.float32)
    for t, expected in enumerate(plain_day(params, 0, state.devices, actions, draws)):
        state, info = jax.jit(model.advance)(state, actions[t], draws[t], params)
        for name, value in expected.items():
            assert info[name] == pytest.approx(value, abs=1e-5 if name == "reward" else 1e-3), name


@pytest.fixture(scope="module")
def two_days():
    env, params = envs.make("Microgrid", days="3,5")
    start = rollout.start(env, params, KEY, 64)
    return rollout.collect(env, params, always(79), KEY, start, 48)


def test_a_day_ends_at_midnight_and_the_next_starts_afresh(two_days):
    _, batch = two_days
    assert np.flatnonzero(batch.terminated.all(1)).tolist() == [23, 47]
    assert batch.done.sum() == 2 * 64
    assert set(np.unique(batch.info["day"])) == {3, 5}
    assert (batch.info["day"][0] != batch.info["day"][24]).any()
    _, counter, hour, battery = batch.obs[24, :, 100:104].T
    assert not (counter.any() or hour.any() or battery.any())
    assert (batch.obs[24, :, :100] != batch.obs[0, :, :100]).all()
    first, second = batch.info["load_kwh"].reshape(2, 24, 64).mean(-1)
    np.testing.assert_allclose(first, second, atol=1.5)
    np.testing.assert_array_equal(batch.next_obs[23, :, -3:], batch.obs[23, :, -3:])


def test_devices_follow_their_laws(two_days):
    d = two_days[0].state.devices
    found = [(x.mean(), x.std()) for x in (d.c_a, d.c_m, d.power, d.indoor_c)]
    expected = [(0.004, 0.0008), (0.3, 0.004), (1.5, 0.01), (19.5, 9 / 12**0.5)]
    np.testing.assert_allclose(found, expected, rtol=0.04)
    assert (d.sensitivity.min(), d.patience.min()) == (0, 1)
    np.testing.assert_allclose([np.median(d.sensitivity), d.patience.mean()], [0.4, 9.7], rtol=0.04)


def test_environments_at_different_hours_step_as_they_do_alone():
    env, params = envs.make("Microgrid", houses=12, loads=20)
    states = [env.reset(KEY, params)[1]]
    for key in jax.random.split(KEY, 23):
        states.append(env.step(key, states[-1], 79, params)[1])
    states = [states[2], states[15], states[23]]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *states)
    obs, _, reward, *_ = jax.vmap(lambda state: env.step(KEY, state, 3, params))(stacked)
    for i, state in enumerate(states):
        alone = env.step(KEY, state, 3, params)
        np.testing.assert_allclose([*obs[i], reward[i]], [*alone[0], alone[2]], atol=1e-5)


def test_reset_and_step_give_the_same_types():
    env, params = envs.make("Microgrid")
    obs, state = jax.eval_shape(env.reset, KEY, params)
    assert jax.eval_shape(env.step, KEY, state, 0, params)[:2] == (obs, state)
    assert obs.shape == env.observation_space(params).shape == (107,)


def test_the_retailer_earns_its_published_return(recorded):
    env, params = envs.make("Microgrid", data=recorded / "series.csv")
    play = jax.jit(lambda p: rollout.evaluate(env, p, always(8), KEY, 32).mean())
    days = [play(params.replace(days=jnp.array([day]))) for day in range(50, 60)]
    assert np.mean(days) == pytest.approx(0.200, abs=0.006)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"preset": "Papre"}, "nearest is 'paper'"),
        ({"days": "365"}, "day 365 is out of range"),
        ({"houses": 0}, "env.houses must be from 1"),
        ({"efficiency": 1.2}, "env.efficiency must be from 0 to 1"),
        ({"capacity": 1}, "nearest is 'env.capacity_kwh'"),
        ({"min_c": 30}, "env.min_c=30 must be below"),
        ({"base_load_kwh": [1, 2]}, "needs 24 values"),
    ],
)
def test_a_grid_that_cannot_work_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        make_agent(*envs.make("Microgrid", **values)).check()


def test_a_causal_observation_knows_no_later_hour_and_may_show_the_temperature():
    values = np.tile([50.0, -20.0, 5.0, 4.0], (1, 24, 1))
    values[0, :2] = 10.0, -10.0, 3.0, 2.0
    other = values.copy()
    other[0, 1:] *= np.arange(2.0, 25)[:, None]

    def first(values, **settings):
        env, params = envs.make("Microgrid", data=Series.of(values), houses=2, **settings)
        obs = env.reset_env(KEY, params)[0]
        assert obs.shape == env.observation_space(params).shape
        return obs.tolist()

    assert first(values) != first(other)
    assert first(values, causal=True) == first(other, causal=True)
    assert first(values, observe_outdoor=True) == [*first(values), -1]
