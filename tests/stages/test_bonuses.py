"""Each bonus beside its paper's formula in NumPy, over two rollouts in which episodes end."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from gymnax.environments import spaces

import jaxrl
from jaxrl import Context, InputError, bonuses
from toys import KEY, Counter, tiny

T, B = 6, 3
RAW = {"scale": 1.0, "normalize": False, "fade": 0.0}


class Linear(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        return obs @ self.param("w", nn.initializers.normal(1.0), (2, 3))


def rollouts(seed):
    """Returns a walk over six places, `[2T, B]`. Every episode begins at the first."""
    random = np.random.default_rng(seed)
    places, done = random.normal(size=(6, 2)), random.random((2 * T, B)) < 0.15
    done[T - 1, 0], done[T - 1, 1], done[2, 2] = True, False, True
    following, first = random.integers(6, size=done.shape), np.roll(done, 1, 0)
    first[0] = True
    here = np.where(first, 0, np.roll(following, 1, 0))
    zeros = np.zeros(done.shape, np.float32)
    batch = jaxrl.Batch(
        *(np.float32(places[here]), first, (), random.integers(2, size=done.shape), zeros, zeros),
        *(
            zeros,
            np.float32(places[following]),
            done,
            done & False,
            done | True,
            zeros,
            {},
            zeros,
            zeros,
        ),
    )
    return jax.tree.map(jnp.asarray, batch)


def context(params=(), memory=(), key=KEY):
    return Context(key, params, memory, (), 0.0, 0.0, spaces.Discrete(2), lambda obs: obs)


def paid(batch, *stages):
    """Returns the stages' weights, last memories and bonuses, after both halves of the batch."""
    halves = [jax.tree.map(lambda x, at=at: x[at : at + T], batch) for at in (0, T)]
    params, memories = map(list, zip(*(x.init(context(), halves[0]) for x in stages), strict=True))
    found = []
    for half in halves:
        for at, stage in enumerate(stages):
            process = jax.jit(lambda *x, stage=stage: stage.process(context(*x[:2]), x[2]))
            memories[at], half, _ = process(params[at], memories[at], half)
        found.append(half.reward)
    return jax.device_get((params, memories, jnp.concatenate(found)))


def by_step(batch, formula):
    """Returns `formula(the episode's observations so far, the next)` for each step."""
    obs, following, first = jax.device_get((batch.obs, batch.next_obs, batch.first))
    found = []
    for column in range(B):
        for step in range(2 * T):
            begin = np.flatnonzero(first[: step + 1, column])[-1]
            found.append(
                formula(np.float64(obs[begin : step + 1, column]), following[step, column])
            )
    return np.array(found).reshape(B, 2 * T, *np.shape(found[0])).swapaxes(0, 1)


def count(seen, new):
    return 1 + (seen == new).all(-1).sum()


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-5)


@pytest.fixture(params=range(2))
def batch(request):
    return rollouts(request.param)


def test_e3b(batch):
    (params,), _, found = paid(batch, jaxrl.E3B(encoder=Linear(), **RAW))
    w = params["params"]["features"]["w"]

    def formula(seen, new):
        return new @ w @ np.linalg.solve((seen @ w).T @ (seen @ w) + 0.1 * np.eye(3), new @ w)

    close(found, by_step(batch, formula))


def test_ride(batch):
    (params,), _, found = paid(batch, jaxrl.RIDE(encoder=Linear(), **RAW))
    w = params["params"]["features"]["w"]
    assert by_step(batch, count).max() > 2
    close(
        found,
        by_step(batch, lambda x, new: np.linalg.norm((new - x[-1]) @ w) / count(x, new) ** 0.5),
    )


def rnd_error(params, obs):
    return np.mean((obs @ (params[0]["params"]["w"] - params[1]["params"]["w"])) ** 2, -1)


def test_noveld(batch):
    (params,), _, found = paid(batch, jaxrl.NovelD(encoder=Linear(), **RAW))

    def formula(seen, new):
        before, after = np.sqrt(rnd_error(params, np.array([seen[-1], new])))
        return max(after - 0.5 * before, 0) * (count(seen, new) == 1)

    assert found.any()
    close(found, by_step(batch, formula))


def test_pseudo_counts_alone_and_times_rnd(batch):
    counts = jaxrl.Counts(encoder=Linear(), k=3, **RAW)
    (rnd, params), _, product = paid(batch, jaxrl.RND(encoder=Linear(), modulates=True), counts)
    w = params["params"]["features"]["w"]

    def nearest(seen, new):
        return np.sort([*np.square((seen - new) @ w).sum(-1), np.nan, np.nan])[:3]

    squares, errors = by_step(batch, nearest), rnd_error(rnd, np.asarray(batch.next_obs))
    alone, factors = [], []
    for end in (T, 2 * T):  # the running moments include the rollout at hand
        relative = squares[end - T : end] / np.nanmean(squares[:end], -1).mean()
        kernel = 1e-4 / (np.maximum(relative - 0.008, 0) + 1e-4)
        alone += list(1 / (np.sqrt(np.nansum(kernel, -1)) + 1e-3))
        standard = (errors[end - T : end] - errors[:end].mean()) / errors[:end].std()
        factors += list(np.clip(1 + standard, 1, 5))
    close(paid(batch, counts)[2], alone)
    close(product, np.multiply(alone, factors))
    assert np.max(factors) > 1


def test_re3(batch):
    _, (memory,), found = paid(batch, jaxrl.RE3(encoder=Linear(), size=64, k=9, **RAW))
    w, sample = memory.own["encoder"]["params"]["w"], memory.own["sample"]
    distances = np.linalg.norm((np.asarray(batch.next_obs)[T:, :, None] - sample) @ w, axis=-1)
    close(found[T:], np.log(1 + np.sort(distances)[..., 8]))
    assert found[T:].any()


def test_re3s_sample_is_even_over_all_rollouts():
    agent = tiny(Counter(), **{"env.max_steps_in_episode": 99}).replace(stages=(jaxrl.RE3(),))
    sample = agent.train(agent.init(KEY), 4)[0].memory["re3"].own["sample"]
    np.testing.assert_allclose(np.bincount(np.int32(sample[:, 0] - 1) // 4), 256, atol=50)


def test_disagreement(batch):
    (params,), _, found = paid(
        batch, jaxrl.Disagreement(encoder=Linear(), models=3, width=4, **RAW)
    )
    layers = params[1]["params"]
    inputs = np.dstack([batch.obs @ params[0]["params"]["w"], np.eye(2)[batch.action]])
    hidden = np.split(np.maximum(inputs @ layers["Dense_0"]["kernel"], 0), 3, -1)
    predictions = np.array([x @ layers[f"Dense_{1 + at}"]["kernel"] for at, x in enumerate(hidden)])
    close(found, ((predictions - predictions.mean(0)) ** 2).mean((0, -1)))


@pytest.mark.parametrize("episodic", [False, True])
def test_the_bonuss_critic_has_its_own_discount_and_may_look_past_an_end(batch, episodic):
    stage = jaxrl.BonusCritic(weight=0.3, gamma=0.5, episodic=episodic, encoder=Linear())
    bonus = np.float32(np.random.default_rng(0).random((2 * T, B)))
    batch = batch.replace(reward=2 + bonus, info={"intrinsic": bonus}, advantage=batch.reward + 7)
    ctx = context(*stage.init(context(), batch))
    memory, batch, _ = stage.process(ctx, batch)
    found = stage.estimate(dataclasses.replace(ctx, memory=memory, lam=1.0), batch)
    close(batch.reward, 2)

    own = jax.device_get(ctx.params["params"])
    head = own["features"]["w"] @ own["Dense_0"]["kernel"][:, 0]
    values, finals = batch.obs @ head, batch.next_obs @ head
    sums = [sum(0.5 ** (t - i) * bonus[i] for i in range(t + 1)) for t in range(2 * T)]
    targets = [finals[-1]]
    for t in reversed(range(2 * T)):
        goes_on = ~batch.done[t] if episodic else 1
        targets.insert(0, bonus[t] / np.std(sums) + 0.5 * goes_on * targets[0])
    close(found.info["intrinsic_target"], targets[:-1])
    close(found.advantage, 7 + 0.3 * (np.array(targets[:-1]) - values))

    # In any unit of the values, the two advantages keep their proportion.
    for unit, size in [(10, 10), (1e-3, 0.3)]:
        own = dataclasses.replace(ctx, memory=memory, lam=1.0)
        own = dataclasses.replace(own, scale_rewards=lambda x, unit=unit: x / unit)
        scaled = stage.estimate(own, batch.replace(advantage=batch.advantage / unit))
        close(size * scaled.advantage, found.advantage)


def test_a_step_that_is_not_valid_is_not_remembered_and_old_steps_are_forgotten():
    codes, first = jnp.array([[1], [2], [3]]), jnp.array([[True], [False], [False]])
    memory = bonuses.Episodes.empty(2, codes)
    memory, _ = bonuses.visits(memory, codes, codes, first, where=codes != 2)
    assert bonuses.visits(memory, 0 * codes, codes, first & False)[1].ravel().tolist() == [1, 1, 2]


def test_fingerprints_tell_apart_pictures_that_differ_in_one_place():
    pictures = np.float32(np.eye(4096))[None]
    assert len(np.unique(bonuses.fingerprint({"a": pictures, "b": pictures[..., 0] > 0}))) == 4096
    assert bonuses.fingerprint(jnp.zeros((1, 1))) == bonuses.fingerprint(-jnp.zeros((1, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["E3B * disagreement", "re3*ride", "noveld*counts"])
def test_each_trains_in_the_loop_on_continuous_actions(name):
    agent = tiny(Counter(continuous=True), "ppo", name, pause=True)
    agent = agent.replace(stages=(*agent.stages, jaxrl.BonusCritic()))
    state, metrics = agent.train(agent.init(KEY), 3)
    (bonus,) = (x for name, x in metrics.items() if name.endswith(".bonus"))
    assert not state.diverged and bonus[0] > 0


@pytest.mark.parametrize("name", ["rnd*icm", "e3b*counts", "rnd*e3b*ride"])
def test_only_a_lifelong_and_an_episodic_bonus_multiply(name):
    with pytest.raises(InputError, match="multiply one of"):
        tiny(Counter(), "ppo", name)
