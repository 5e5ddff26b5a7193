from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import InputError, envs, make_agent, rollout
from jaxrl.envs.microgrid import model
from jaxrl.envs.series import Series
from toys import KEY, always

paper = partial(envs.make, "Microgrid", preset="paper")


def played(env, params, policy, num_envs, steps):
    """Returns the first environments, the last, and the batch between them."""

    def play(params):
        start = rollout.start(env, params, KEY, num_envs)
        return start, *rollout.collect(env, params, policy, KEY, start, steps)

    return jax.device_get(jax.jit(play)(params))


def plain_hours(p, day, devices, actions, draws):
    """Yields each hour's flows by the equations of docs/studies/microgrid_model.md."""
    d = jax.tree.map(lambda x: np.array(x, float), devices)
    indoor, mass, battery, counter, slots = d.indoor_c, d.mass_c, 0.0, 0, []
    early, overpaid = np.zeros_like(d.sensitivity), 0.0
    for t, action in enumerate(actions):
        level, tier, discharge, charge = action // 20, action % 20 // 4, action % 4 // 2, action % 2
        wind, outdoor, buy, sell = np.array(p.series.values[day + t // 24, t % 24], float)
        counter = counter * (t % 24 > 0) + tier - 2
        if counter > 4:
            counter, tier = 4, 2
        markup, base = tier - 2, p.base_load_kwh[t % 24]

        slots += [(t, j, base * s * markup, draws[t, j]) for j, s in enumerate(d.sensitivity)]
        used, waiting = base - base * d.sensitivity * markup, []
        for k, j, x, u in slots:
            chance = np.clip((t - k) / d.patience[j] - x * markup, 0, 1)
            if u <= chance or t - k == 24:
                used[j] += x
            else:
                waiting.append((k, j, x, (u - chance) / (1 - chance)))
        slots, load = waiting, np.maximum(0, used + early).sum()
        early = np.minimum(0, used + early) * p.accounts
        deferred = sum(slot[2] for slot in slots) + early.sum()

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
        if p.accounts:
            if charge and (net > 0 or not discharge):
                taken = min(250, (500 - battery) / 0.9, net if discharge else np.inf)
                battery, net = battery + 0.9 * taken, net - taken
            elif discharge:
                given = min(250, battery * 0.9, -net if charge else np.inf)
                battery, net = battery - given / 0.9, net + given
            bought, sold = max(0, -net), max(0, net)
        elif net > 0 and charge and battery < 500:
            battery += 0.9 * min(net, 250)
            sold, battery = max(0, battery - 500 + max(0, net - 250)), min(battery, 500)
        elif net > 0:
            sold = net
        else:
            drawn = min(-net, battery, 250) * discharge
            battery, bought = battery - drawn, -net - 0.9 * drawn
        profit = load * (5.48 + 1.5 * markup) + 3.2 * (heating - wind)
        if p.accounts:
            profit += max(0, overpaid) - max(0, overpaid := overpaid + load * 1.5 * markup)
        if p.accounts and t == len(actions) - 1:
            _, _, mean_buy, mean_sell = np.array(p.series.values[day + t // 24]).mean(0)
            left = 0.9 * battery - deferred
            profit += 5.48 * deferred + left * (mean_sell - 0.09 if left > 0 else mean_buy + 0.97)
        fee = -0.09 if p.accounts else 0.09
        yield {
            "reward": (profit + (sell + fee) * sold - (buy + 0.97) * bought) / 1e4,
            "load_kwh": load,
            "tcl_kwh": heating,
            "battery_kwh": battery,
            "deferred_kwh": deferred,
            "indoor_mean_c": indoor.mean(),
        }


@pytest.mark.parametrize(("preset", "days"), [("paper", 1), ("latest", 2), ("realistic", 3)])
@pytest.mark.parametrize("seed", range(4))
def test_an_episode_equals_the_plain_loop(preset, days, seed):
    rng = np.random.default_rng(seed)
    hours = rng.uniform([0, -20, -2, -2], [[300, 40][seed % 2], 20, 15, 8], (24 * days, 4))
    settings = {"preset": preset, "episode_days": days, "patience": 25.0 if seed > 1 else 10.0}
    env, params = paper(data=Series.of(hours), houses=12, loads=20, **settings)
    _, state = env.reset_env(jax.random.key(seed), params)
    state = state.replace(slots=jnp.array(rng.random((24, 20)), "float32"))  # yesterday's
    actions, draws = rng.integers(80, size=24 * days), rng.random((24 * days, 20), np.float32)
    for t, expected in enumerate(plain_hours(params, 0, state.devices, actions, draws)):
        state, info = jax.jit(model.advance)(state, actions[t], draws[t], params)
        for name, value in expected.items():
            assert info[name].item() == pytest.approx(
                value, abs=1e-5 if name == "reward" else 1e-3
            ), name


@pytest.fixture(scope="module")
def two_days():
    return played(*paper(days="3,5"), always(79), 64, 48)[1:]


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
    env, params = paper(houses=12, loads=20)
    states = [env.reset(KEY, params)[1]]
    for key in jax.random.split(KEY, 23):
        states.append(env.step(key, states[-1], action=79, params=params)[1])
    states = [states[2], states[15], states[23]]
    step = partial(env.step, KEY, action=3, params=params)
    stacked = jax.tree.map(lambda *x: np.stack(x), *states)
    obs, _, reward, *_ = jax.device_get(jax.jit(jax.vmap(step))(stacked))
    for i, state in enumerate(states):
        alone = jax.device_get(step(state))
        np.testing.assert_allclose([*obs[i], reward[i]], [*alone[0], alone[2]], atol=1e-5)


def test_reset_and_step_give_the_same_types():
    env, params = paper()
    obs, state = jax.eval_shape(env.reset, KEY, params)
    assert jax.eval_shape(env.step, KEY, state, 0, params)[:2] == (obs, state)
    assert obs.shape == env.observation_space(params).shape == (107,)


@pytest.mark.slow
def test_the_retailer_earns_its_published_return(recorded):
    env, params = paper(data=recorded / "series.csv")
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
        ({"accounts": True}, "as the preset realistic has them"),
        ({"preset": "realistic", "carry_over": True}, "would keep a battery"),
        ({"base_load_kwh": [1, 2]}, "needs 24 values"),
    ],
)
def test_a_grid_that_cannot_work_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        make_agent(*paper(**values)).check()


def test_a_causal_observation_knows_no_later_hour_and_may_show_the_temperature():
    values = np.tile([50.0, -20.0, 5.0, 4.0], (1, 24, 1))
    values[0, :2] = 10.0, -10.0, 3.0, 2.0
    other = values.copy()
    other[0, 1:] *= np.arange(2.0, 25)[:, None]

    def first(values, **settings):
        env, params = paper(data=Series.of(values), houses=2, **settings)
        obs = env.reset_env(KEY, params)[0]
        assert obs.shape == env.observation_space(params).shape
        return obs.tolist()

    assert first(values) != first(other)
    assert first(values, causal=True) == first(other, causal=True)
    assert first(values, observe_outdoor=True) == [*first(values), -1]


def at_random(key, carry, obs, first):
    """Every other environment gives no discounts."""
    action = jax.random.randint(key, first.shape, 0, 80)
    action += 8 * (action % 20 < 8) * (np.arange(len(first)) % 2)
    return carry, action, *jnp.zeros((2, len(first)))


@pytest.fixture(scope="module")
def weeks():
    """Plays two weeks at random on a site with sun and a measured load, given its series."""
    env, params = envs.make("Microgrid", preset="realistic", houses=20, loads=30)

    @jax.jit
    def play(series, days, key):
        p = params.replace(series=series, days=days, capacity_kwh=150.0, rate_kwh=60.0)
        return rollout.collect(env, p, at_random, key, rollout.start(env, p, key, 16), 2 * 168)[1]

    def on(hours, days, seed=0):
        series = Series.of(hours[:, :4], solar_kwh=hours[:, 4], load_kwh=hours[:, 5])
        return jax.device_get(play(series, np.resize(days, 14), jax.random.key(seed)))

    return on


def site(seed):
    low, high = [0, -20, -2, -3, 0, 2], [60, 20, 15, 8, 30, 40]
    return np.random.default_rng(seed).uniform(low, high, (24 * 20, 6))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_realistic_accounts_balance(weeks, seed):
    batch = weeks(hours := site(seed), range(14), seed)
    x = {name: np.float64(own[:168]) for name, own in batch.info.items()}
    wind, _, buy, sell, sun, base = hours[np.int32(24 * x["day"] + x["hour"])].transpose(2, 0, 1)
    stored = np.diff(x["battery_kwh"], axis=0, prepend=0)
    taken = np.where(stored > 0, stored / 0.9, stored * 0.9)
    used = x["load_kwh"] + x["tcl_kwh"] + taken + x["sold_kwh"]
    np.testing.assert_allclose(wind + sun + x["bought_kwh"], used, 0, 1e-3)
    put_off = np.diff(x["deferred_kwh"], axis=0, prepend=0)
    np.testing.assert_allclose(x["load_kwh"] + put_off, base, 0, 1e-3)
    assert np.abs(taken).max() == pytest.approx(60, abs=1e-3) and x["battery_kwh"].max() == 150
    assert (taken * x["bought_kwh"]).max() > 0 > (taken * x["sold_kwh"]).min()  # it trades

    np.testing.assert_allclose(sum(x[name] for name in model.PARTS), batch.reward[:168], 0, 1e-7)
    np.testing.assert_allclose(1e4 * x["exports"], x["sold_kwh"] * (sell - 0.09), 0, 1e-3)
    np.testing.assert_allclose(-1e4 * x["imports"], x["bought_kwh"] * (buy + 0.97), 0, 1e-3)
    left = 0.9 * x["battery_kwh"][-1] - x["deferred_kwh"][-1]
    price = np.where(left > 0, sell[-24:].mean(0) - 0.09, buy[-24:].mean(0) + 0.97)
    settled = 5.48 * x["deferred_kwh"][-1] + left * price
    np.testing.assert_allclose(1e4 * x["settlement"][-1], settled, 0, 1e-2)
    assert settled.any() and not x["settlement"][:-1].any()
    asked = np.average(5.48 + 1.5 * (x["tier"] - 2), 0, x["load_kwh"])
    assert asked.min() < 5.48 < asked.max()
    paid = 1e4 * x["tariffs"].sum(0) / x["load_kwh"].sum(0)
    np.testing.assert_allclose(paid, np.minimum(asked, 5.48), 0, 1e-4)


@pytest.mark.slow
def test_a_week_keeps_to_its_days_and_sees_no_later_hour(weeks):
    hours, days = site(0), [0, 1, 2, *range(5, 14), 19]
    batch = weeks(hours, days)
    assert set(batch.info["day"][batch.first]) == {0, 5, 6, 7, 19}
    assert set(batch.info["day"][batch.done]) == {2, 11, 12, 13, 19}
    assert set(batch.info["hour"][batch.done]) == {23}

    others = ~np.isin(np.arange(len(hours)) // 24, days)
    blind = weeks(np.where(others[:, None], np.nan, hours), days)
    for name in ("obs", "next_obs", "reward"):
        np.testing.assert_array_equal(getattr(blind, name), getattr(batch, name))

    later = np.arange(len(hours)) > 30
    first, second = (weeks(x, range(7)).obs for x in (hours, hours + 5 * later[:, None]))
    np.testing.assert_array_equal(first[:31], second[:31])
    assert (first[31] != second[31]).any()


def test_the_next_episode_may_inherit_houses_and_battery():
    start, end, batch = played(*paper(houses=3, loads=4, carry_over=True), always(19), 8, 25)
    np.testing.assert_array_equal(end.state.devices.c_a, start.state.devices.c_a)
    kept = [0, 1, 2, 6]  # the houses' warmth, and the battery
    np.testing.assert_allclose(batch.obs[24][:, kept], batch.next_obs[23][:, kept], rtol=1e-6)
    assert batch.obs[24, :, 6].any() and (batch.info["day"][24] != batch.info["day"][0]).any()
