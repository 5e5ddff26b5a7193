from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from folders import read
from jaxrl import envs, rollout
from jaxrl.envs.microgrid.model import PARTS
from jaxrl.envs.microgrid.observation import in_units
from jaxrl.envs.series import COLUMNS, Series, synthetic_series
from jaxrl.experiments import microgrid, saved
from jaxrl.experiments.microgrid import controllers, folds, report, scores, tuning
from jaxrl.experiments.microgrid.config import MicrogridTrain
from jaxrl.experiments.microgrid.lumped import Lumped
from jaxrl.experiments.microgrid.priced import Shaped
from jaxrl.experiments.microgrid.stores import Stores
from toys import KEY

TINY = "--preset realistic --data site.csv --set env.houses=1 --set env.loads=2"


def write_site(days, **site):
    """No wind, mild weather, and power at 2 cents before noon and 10 after."""
    hours = ([[0, 20, 2, 2]] * 12 + [[0, 20, 10, 10]] * 12) * days
    pd.DataFrame(hours, columns=COLUMNS).assign(**site).to_csv("site.csv", index=False)


def test_test_days_are_cut_into_episodes_at_gaps_and_at_their_length():
    found = scores.stretches([0, 1, 2, 3, 4, 7, 9, 10], 3)
    assert found == [[0, 1, 2], [3, 4], [7], [9, 10]]


def test_the_forecast_repeats_a_regular_day_and_knows_no_later_hour():
    def expect(hours, now):
        series = Series.of(hours[:, :4], solar_kwh=hours[:, 4], load_kwh=hours[:, 5])
        grid = Lumped(1, 1, envs.make("Microgrid", data=series, preset="realistic")[1])
        mpc = controllers.MPC(Stores(grid))
        return np.stack(jax.jit(controllers.MPC.expect)(mpc, now))

    generator = np.random.default_rng(0)
    hours = np.tile(generator.uniform(1, 9, (24, 6)) * [0, 1, 1, 1, 1, 1], (20, 1))
    supply, outdoor, buy, sell, base, _ = expect(hours, 400)
    np.testing.assert_allclose(np.c_[outdoor, supply, base], hours[400:472, [1, 4, 5]], 1e-5)
    np.testing.assert_allclose([buy[0], sell[0]], hours[400, 2:4], 1e-5)
    for now in (0, 30, 400):
        other = np.r_[hours[: now + 1], generator.uniform(1, 9, hours[now + 1 :].shape)]
        np.testing.assert_array_equal(expect(other, now), expect(hours, now))


def test_the_lumped_grid_foresees_an_hour_and_its_shaping_cancels():
    env, p = envs.make("Microgrid", preset="realistic", days="30-36")
    grid = Lumped(env.houses, env.loads, p)

    def policy(key, carry, obs, first):
        return carry, jax.random.randint(key, first.shape, 0, 80), *jnp.zeros((2, len(first)))

    @jax.jit
    def week():
        batch = rollout.collect(env, p, policy, KEY, rollout.start(env, p, KEY, 1), 168)[1]
        seen, chosen = in_units(batch.obs[:, 0], p, env.loads), batch.action[:, 0]
        after = jnp.stack(jnp.broadcast_arrays(*grid.outcomes(seen))).reshape(6, 80, 168)
        _, shaped, _ = Shaped(grid).process(SimpleNamespace(), batch)
        return batch, after[:, chosen, jnp.arange(168)], shaped.reward - batch.reward

    batch, (_, _, battery, deferred, indoor, room), added = jax.device_get(week())
    found = {name: x[room >= 0, 0] for name, x in batch.info.items()}
    near = {
        "battery_kwh": (battery, 3),
        "deferred_kwh": (deferred, 15),
        "indoor_mean_c": (indoor, 0.2),
    }
    for name, (foreseen, error) in near.items():
        assert np.abs(foreseen[room >= 0] - found[name]).mean() < error < found[name].std() / 2, (
            name
        )
    assert abs(added.sum()) < 0.01 < 0.1 < np.abs(added).max()


@pytest.mark.slow
def test_hindsight_and_mpc_fill_the_battery_each_morning_and_sell_it(cli, few_episodes):
    write_site(9, load_kwh=0)
    unheated = "--set env.power=0 --set env.power_std=0"
    flags = "--test-days 6-8 --set env.episode_days=2 --rounds 2 --candidates 8 --out p"
    cli("microgrid plan", TINY, unheated, flags)
    profit = pd.read_csv("p/profit.csv", index_col="policy")
    daily = (500 * 0.9 * (10 - 0.09) - 500 / 0.9 * (2 + 0.97)) / 1e4
    np.testing.assert_allclose(
        profit["return"][["plan", "mpc", "retailer"]], [daily, daily, 0], 1e-4
    )
    assert 0 < profit["return"]["rule"] <= daily + 1e-6
    assert profit["imports"]["plan"] == pytest.approx(-500 / 0.9 * 2.97 / 1e4, 1e-4)
    np.testing.assert_allclose(profit[list(PARTS)].sum(axis=1), profit["return"], 0, 1e-6)

    summary, days = read("p/summary.json"), pd.read_csv("p/days.csv", index_col="day")
    assert list(summary["baselines"]) == ["random", "retailer", "best_constant", "rule", "mpc"]
    assert days.index.tolist() == [6, 7, 8] and summary["test_return"] == pytest.approx(daily, 1e-4)
    assert {x.stem for x in Path("p").glob("*.png")} == {"days", "profit", "flows_day_6"}


@pytest.mark.slow
def test_a_sweep_sizes_the_battery_on_a_sites_own_test_days(cli, few_episodes):
    write_site(5, solar_kwh=[3] * 72 + [1] * 48, load_kwh=0)
    grid = "--set env.power=0 --set env.power_std=0 --grid env.capacity_kwh=0,500 --seeds 1"
    flags = "--test-days 3-4 --set num_steps=24 --num-envs 2 --steps 48 --out s"
    cli("microgrid sweep", TINY, grid, flags)
    without, beside = pd.read_csv("s/results.csv")["eval_return"]
    assert without == pytest.approx(24 * (6 - 0.09) / 1e4, 1e-4)  # a day's sun, sold
    assert beside > without + 0.001 and Path("s/worth.png").exists()
    Path("site.csv").unlink()
    cli("--config s/config.json --out again")
    assert Path("again/results.csv").read_text() == Path("s/results.csv").read_text()
    agent, _ = saved.load("s", run=1)
    assert agent.env_params.capacity_kwh == 500 and agent.env.series.solar_kwh.sum() == 264


@pytest.mark.slow
def test_folds_hold_back_each_block_in_turn(cli, few_episodes, monkeypatch):
    assert folds.rows(synthetic_series())[1] == {"env.days": "0-27,56-364"}
    monkeypatch.setattr(folds, "DAYS", 7)
    write_site(15, solar_kwh=[1] * 168 + [2] * 168 + [9] * 24, load_kwh=0)
    idle = "--set env.power=0 --set env.power_std=0 --set env.capacity_kwh=0 --set num_steps=24"
    flags = "--folds --seeds 1 --num-envs 2 --steps 48 --out s"
    cli("microgrid sweep", TINY, idle, flags)
    found = pd.read_csv("s/folds.csv", index_col=["policy", "test_days"])["return"]
    sold = {"0-6": 24 * (6 - 0.09) / 1e4, "7-13": 48 * (6 - 0.09) / 1e4}
    for policy in ("agent", "mpc", "retailer"):
        assert found[policy].to_dict() == pytest.approx(sold, 1e-4)
    assert pd.read_csv("s/results.csv")["env.days"].tolist() == ["7-14", "0-6,14"]
    assert read("s/summary.json")["blocks"] == 2 and not read("s/summary.json")["days_overlap"]
    before = Path("s/folds.csv").read_text()
    cli("microgrid sweep --resume --out s")
    assert Path("s/folds.csv").read_text() == before
    cli("evaluate s --run 1 --episodes 2 --out e")
    assert read("e/summary.json")["eval_return"] == pytest.approx(7 * sold["7-13"], 1e-4)
    assert "have seen" in cli("microgrid sweep --folds --from s", code=2).err
    assert "no --grid" in cli("microgrid sweep --folds --grid lam=0.5,1", code=2).err


def test_a_search_moves_only_the_constants_that_pay_in_most_weeks():
    def returns(mpc, part):
        lucky = np.eye(8)[0, part] * mpc.stores.reserve
        return lucky - np.log(mpc.stores.kept / 0.7) ** 2 - (mpc.sell.slow - 0.55) ** 2

    start = controllers.MPC(Stores(None))
    factors = {"stores.reserve": 3, "stores.kept": 1.4, "sell.slow": 3}
    found = tuning.search(start, factors, returns)
    assert found.stores.kept == pytest.approx(0.35 * 1.4**2)
    assert (found.sell.slow, found.stores.reserve) == pytest.approx((0.82**3, start.stores.reserve))


@pytest.mark.slow
def test_the_rule_fits_itself_to_a_sites_narrow_prices(optimized):
    hours = ([[0, 20, 9, 9]] * 12 + [[0, 20, 16, 16]] * 12) * 4
    site = {"houses": 1, "loads": 1, "power": 0, "power_std": 0}
    env, p = envs.make("Microgrid", data=Series.of(hours, load_kwh=np.zeros(96)), **site)
    given = controllers.Rule(Lumped(1, 1, p), fill=0.75, empty=1.3)
    rules = given, scores.tuned(env, p, given, range(4))
    before, after = (scores._play(env, p, x, KEY, np.arange(4), 2)[0][..., 0].mean() for x in rules)
    assert after > before + 0.05


def test_the_day_before_an_episode_is_seen_unless_training_holds_it_back():
    hours = [[0, 20, 2 + day, 2 + day] for day in range(4) for _ in range(24)]
    env, p = envs.make("Microgrid", data=Series.of(hours), days="2-3", houses=1, loads=1)

    def last_price(p, day):
        state = env.reset(KEY, p)[1].replace(day=jnp.int32(day))
        return float(in_units(env.observe(KEY, state, None, p), p, 1)["mean_sell"])

    cases = (p, 3), (p, 2), (env.evaluation_params(p), 2), (p.replace(lookback=False), 3)
    assert [last_price(*case) for case in cases] == pytest.approx([4, 4, 3, 5], 1e-5)


@pytest.mark.parametrize("name", ["env.days", "algo", "gamma"])
def test_a_sweep_refuses_what_other_flags_decide(cli, name):
    assert "cannot be swept" in cli(f"microgrid sweep --set gamma=1 --grid {name}=1,2", code=2).err


def test_the_defaults_are_the_realistic_grid_and_enough_steps_for_any_width():
    usual, wide = MicrogridTrain(), MicrogridTrain(num_envs=4096)
    assert (usual.preset, usual.steps, wide.steps) == ("realistic", 3e6, 4096 * 5000)
    assert MicrogridTrain(algo="a3c++").preset == "paper"
    assert MicrogridTrain(num_envs=4096, steps=10).steps == 10


@pytest.mark.parametrize(("days", "weeks"), [(303, range(4, 40, 5)), (35, [4]), (20, [1])])
def test_the_default_test_days_are_whole_weeks_all_over_the_series(days, weeks):
    series = Series.of(synthetic_series().values[:days])
    found, _ = report.days_to_score(series, report.held_out(series, None, "realistic"), None)
    assert found == [7 * week + day for week in weeks for day in range(7)]


@pytest.mark.learns
@pytest.mark.slow
def test_a_short_training_wins_half_of_mpcs_gain_on_unseen_weeks():
    summary = microgrid.train(MicrogridTrain(steps=2e5, test_days="w4-42/20")).summary
    constant, mpc = (summary["baselines"][name] for name in ("best_constant", "mpc"))
    assert not summary["days_overlap"]
    assert summary["test_return"] > (constant + mpc) / 2 > constant
