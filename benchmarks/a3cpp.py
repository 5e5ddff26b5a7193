"""`python -m benchmarks.a3cpp SERIES.csv`: A3C++ with its authors' threads, in plain NumPy.

It shares no code with the product's agent or grid. Its 16 workers are each at another hour of their
day, and act with weights that change in mid-day. Finished days join a queue, and an optimiser takes
a step whenever that holds 200 transitions. The step lands an hour later, while the other waits.
"""

import sys

import numpy as np

from jaxrl.envs.series import read_series

DAYS, WORKERS, BATCH, SHAPE = np.arange(50, 60), 16, 200, (4, 5, 2, 2)
BASE = np.array([4, 3, 2, 2, 2, 2, 3, 5, 6, 6, 5, 5, 5, 4, 4, 6, 8, 14, 12, 9, 8, 6, 5, 4]) / 10
Weights = list[np.ndarray]  # the hidden layer's, and then those of 80 logits and the value


class Grids:
    """Several of the paper's grids, each at its own hour."""

    def __init__(self, series: np.ndarray, count: int, generator: np.random.Generator):
        self.series, self.generator, self.rows = series, generator, np.arange(count)
        market = series[..., [0, 2, 3]]
        spread = market.std(1, keepdims=True)
        self.scores = (market - market.mean(1, keepdims=True)) / np.where(spread, spread, 1)
        self.day, self.hour, self.counter = np.zeros((3, count), int)
        self.battery, self.houses = np.zeros(count), np.zeros((6, count, 100))
        self.loads = np.zeros((2, count, 1, 150), "f")
        self.waiting = np.zeros((count, 24, 150), "f")

    def reset(self, row: int, day: int) -> None:
        normal, indoor = self.generator.normal, self.generator.uniform(15, 24, 100)
        means, spreads = np.array([[0.004, 0.3, 0, 1.5], [0.0008, 0.004, 0.01, 0.01]])[..., None]
        self.houses[:, row] = *normal(means, spreads, (4, 100)), indoor, indoor
        self.loads[:, row, 0] = normal(0.4, 0.3, 150).clip(0), np.trunc(normal(10, 6, 150)).clip(1)
        self.day[row] = day
        self.hour[row] = self.counter[row] = self.battery[row] = self.waiting[row] = 0

    def observe(self) -> np.ndarray:
        warmth = ((self.houses[4].mean(1) - 19) / 6 + 1) / 2
        own = (BASE[self.hour] - 0.2) / 1.2, self.counter / 4, self.hour / 23, self.battery / 500
        return np.column_stack([warmth, *own, self.scores[self.day, self.hour]])

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Returns the hour's rewards."""
        level, tier, discharge, charge = np.unravel_index(actions, SHAPE)
        wind, outdoor, buy, sell = self.series[self.day, self.hour].T
        markup = np.where(self.counter + tier - 2 > 4, 0, tier - 2)
        self.counter = np.minimum(self.counter + tier - 2, 4)

        (sensitivity, patience), base = self.loads, BASE[self.hour][:, None]
        self.waiting[self.rows, self.hour] = put_off = base * sensitivity[:, 0] * markup[:, None]
        waited = (self.hour[:, None] - np.arange(24))[..., None].astype("f")
        chance = waited / patience - self.waiting * markup[:, None, None].astype("f")
        due = self.waiting * (self.generator.random(chance.shape, "f") < chance)
        self.waiting -= due
        load = (base - put_off + due.sum(1)).clip(0).sum(1)

        c_a, c_m, q, power, indoor, mass = self.houses
        budget = np.minimum(level * 50, wind - load).clip(0)[:, None]
        order, before = (self.rows[:, None], indoor.argsort(1)), np.empty_like(power)
        before[order] = power[order].cumsum(1) - power[order]
        heat = power * ((indoor < 19) | ((indoor < 25) & (before < budget)))
        for second in (False, True):
            taken = (indoor < 25) | (not second)
            indoor += taken * (c_a * (outdoor[:, None] - indoor) + c_m * (mass - indoor) + heat + q)
            mass += taken * c_m * (indoor - mass)

        net = wind - load - heat.sum(1)
        surplus, deficit, charging = net.clip(0), (-net).clip(0), charge * (self.battery < 500)
        filled = self.battery + charging * 0.9 * surplus.clip(max=250)
        sold = np.where(charging, (filled - 500 + (surplus - 250).clip(0)).clip(0), surplus)
        drawn = discharge * np.minimum(deficit, self.battery).clip(max=250)
        self.battery, self.hour = filled.clip(max=500) - drawn, self.hour + 1
        own = load * (5.48 + 1.5 * markup) + 3.2 * (heat.sum(1) - wind)
        return (own + (sell + 0.09) * sold - (buy + 0.97) * (deficit - 0.9 * drawn)) / 10_000


def outputs(weights: Weights, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden = (obs @ weights[0] + weights[1]).clip(0)
    return hidden, hidden @ weights[2] + weights[3]


def gradient(
    weights: Weights, obs: np.ndarray, actions: np.ndarray, returns: np.ndarray
) -> Weights:
    """Returns that of the mean of −log π(a)·A + 0.4·A² − entropy, where A = R − V."""
    hidden, out = outputs(weights, obs)
    log_p = out[:, :80] - np.logaddexp.reduce(out[:, :80], 1, keepdims=True)
    p, advantage = np.exp(log_p), (returns - out[:, 80])[:, None]
    logits = (p - np.eye(80)[actions]) * advantage + p * (log_p - (p * log_p).sum(1)[:, None])
    top = np.hstack([logits, -0.8 * advantage]) / len(obs)
    below = top @ weights[2].T * (hidden > 0)
    return [obs.T @ below, below.sum(0), hidden.T @ top, top.sum(0)]


def train(series: np.ndarray, generator: np.random.Generator, steps: int) -> list[Weights]:
    """Returns the network that was kept for each day."""

    def glorot(*shape: int) -> np.ndarray:
        return generator.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))

    heads = np.hstack([glorot(100, 80), glorot(100, 1)])
    weights = [glorot(8, 100), np.zeros(100), heads, np.zeros(81)]
    squares, landing = [np.ones_like(x) for x in weights], []
    grids = Grids(series, WORKERS, generator)
    days: list[list[tuple]] = [[] for _ in grids.rows]
    for row in grids.rows:
        grids.reset(row, generator.choice(DAYS))
    grids.hour = generator.integers(0, 24, WORKERS)  # so the first days are short
    queue: list[tuple] = []
    best: dict[int, tuple[float, Weights]] = {}
    for made in range(0, steps, WORKERS):
        epsilon, obs = max(0.001, 0.5 - 5e-5 * made), grids.observe()
        drawn, greedy = generator.integers(0, 80, WORKERS), outputs(weights, obs)[1][:, :80]
        actions = np.where(generator.random(WORKERS) < epsilon, drawn, greedy.argmax(1))
        for day, *step in zip(days, obs, actions, grids.step(actions), strict=True):
            day.append(tuple(step))
        if landing:
            squares = [0.9 * s + 0.1 * g * g for s, g in zip(squares, landing, strict=True)]
            moves = (g / np.sqrt(s + 1e-10) for s, g in zip(squares, landing, strict=True))
            weights, landing = [w - 1e-3 * x for w, x in zip(weights, moves, strict=True)], []
        for row in np.flatnonzero(grids.hour == 24):
            seen, taken, rewards = zip(*days[row], strict=True)
            returns, days[row] = np.cumsum(rewards[::-1])[::-1], []
            queue += zip(seen, taken, returns, strict=True)
            if epsilon < 0.1 and returns[0] > best.get(grids.day[row], (-np.inf,))[0]:
                best[grids.day[row]] = returns[0], weights
            grids.reset(row, generator.choice(DAYS))
        if len(queue) >= BATCH:
            landing, queue = gradient(weights, *map(np.array, zip(*queue, strict=True))), []
    return [kept for _, kept in best.values()]


def score(series: np.ndarray, generator: np.random.Generator, voters: list[Weights]) -> float:
    """Returns the vote's mean daily return, over 32 episodes of each day."""
    grids, total = Grids(series, 32 * len(DAYS), generator), 0.0
    for row in grids.rows:
        grids.reset(row, DAYS[row % len(DAYS)])
    for _ in range(24):
        votes = [outputs(x, grids.observe())[1][:, :80].argmax(1) for x in voters]
        parts = np.rint(np.mean(np.unravel_index(votes, SHAPE), 1)).astype(int)
        total += grids.step(np.ravel_multi_index(parts, SHAPE)).mean()
    return total


if __name__ == "__main__":
    values, found = read_series(sys.argv[1]).values.astype(float), []
    for seed in range(16):
        draws = np.random.default_rng(seed)
        found.append(score(values, draws, train(values, draws, 430_000)))
        print(f"seed {seed}: {found[-1]:.3f}", flush=True)
    print(f"mean {np.mean(found):.3f}, from {min(found):.3f} to {max(found):.3f}")
