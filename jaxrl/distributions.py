"""Distributions over actions. They are pytrees, with any leading batch axes."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeGuard

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.scipy.special import entr

from jaxrl.types import Action
from jaxrl.utils import leaf_name

__all__ = [
    "ActionValues",
    "Categorical",
    "Distribution",
    "Joint",
    "MultiCategorical",
    "Normal",
    "TanhNormal",
]

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_FEW = 8


class Categorical(struct.PyTreeNode):
    """One of n actions, by `logits` `[..., n]`. A logit of −∞ rules its action out."""

    logits: Array

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[...]`."""
        return self._shifted(self._noise(key))

    def mode(self) -> Array:
        """Returns the likeliest action, `[...]`."""
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: Array) -> Array:
        """Returns log π(action), `[...]`."""
        chex.assert_shape(action, self.logits.shape[:-1])
        # A mask, not an index: an index's gradient is a scatter, which is slow.
        chosen = _parts(jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool))
        pairs = zip(chosen, self._log_probs(), strict=True)
        return self._total(jnp.where(mask, x, 0) for mask, x in pairs)

    def entropy(self) -> Array:
        """Returns −Σ π·log π, `[...]`."""
        return -self._total(jnp.exp(x) * jnp.where(x == -jnp.inf, 0, x) for x in self._log_probs())

    def masked(self, mask: Array) -> Self:
        """Returns the distribution over the actions where `mask`, `[..., n]`, is set.

        Where it allows none, as often at an episode's end, it is ignored.
        """
        chex.assert_equal_shape([mask, self.logits])
        legal = jnp.asarray(mask, bool) & (self.logits > -jnp.inf)
        legal |= ~legal.any(-1, keepdims=True)
        return self.replace(logits=jnp.where(legal, self.logits, -jnp.inf))

    def _noise(self, key: Array) -> Array:
        return jax.random.gumbel(key, self.logits.shape, self.logits.dtype)

    def _shifted(self, noise: Array) -> Array:
        return _argmax(self.logits + noise)

    def _log_probs(self) -> list[Array]:
        parts = _parts(self.logits)
        top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, (x.max(0) for x in parts)))
        parts = [x - top for x in parts]
        log_total = jnp.log(_sum(map(jnp.exp, parts)))
        return [x - log_total for x in parts]

    def _total(self, parts: Iterable[Array]) -> Array:
        return _sum(parts).reshape(self.logits.shape[-2::-1]).T


class MultiCategorical(struct.PyTreeNode):
    """k independent choices, by `logits` `[..., k, n]`. One of fewer values is padded with −∞."""

    logits: Array

    @classmethod
    def of(cls, logits: Array, sizes: Sequence[int]) -> Self:
        """Returns it for the choices' logits end to end, `[..., sum(sizes)]`."""
        return cls(pad_choices(logits, sizes, -jnp.inf))

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[..., k]`."""
        return Categorical(self.logits).sample(key)

    def mode(self) -> Array:
        """Returns the likeliest action, `[..., k]`."""
        return Categorical(self.logits).mode()

    def log_prob(self, action: Array) -> Array:
        """Returns log π of all the choices together, `[...]`."""
        return Categorical(self.logits).log_prob(action).sum(-1)

    def entropy(self) -> Array:
        """Returns the entropy of all the choices together, `[...]`."""
        return Categorical(self.logits).entropy().sum(-1)

    def masked(self, mask: Array) -> Self:
        """Returns the distribution over the values where `mask`, `[..., k, n]`, is set."""
        return self.replace(logits=Categorical(self.logits).masked(mask).logits)


class Normal(struct.PyTreeNode):
    """A vector of independent Gaussians: `mean` is `[..., n]`, and `std` broadcasts to it."""

    mean: Array
    std: Array

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[..., n]`."""
        return self._shifted(self._noise(key))

    def mode(self) -> Array:
        """Returns the likeliest action, `[..., n]`."""
        return self.mean

    def log_prob(self, action: Array) -> Array:
        """Returns the log-density of the whole vector, `[...]`."""
        chex.assert_equal_shape([action, self.mean])
        deviations = (action - self.mean) / self.std
        return -jnp.sum(0.5 * deviations**2 + jnp.log(self.std) + _LOG_ROOT_TWO_PI, axis=-1)

    def entropy(self) -> Array:
        """Returns the entropy of the whole vector, `[...]`."""
        log_std = jnp.broadcast_to(jnp.log(self.std), self.mean.shape)
        return jnp.sum(0.5 + log_std + _LOG_ROOT_TWO_PI, axis=-1)

    def _noise(self, key: Array) -> Array:
        return jax.random.normal(key, self.mean.shape)

    def _shifted(self, noise: Array) -> Array:
        return self.mean + self.std * noise


class TanhNormal(struct.PyTreeNode):
    """`centre` + `radius`·tanh(x), where x is `Normal(mean, std)` (Haarnoja et al. 2018)."""

    mean: Array
    std: Array
    centre: Array | float = 0.0
    radius: Array | float = 1.0

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[..., n]`."""
        return self._shifted(self._noise(key))

    def from_noise(self, noise: Array) -> tuple[Array, Array]:
        """Returns the action for standard normal `noise`, and its log-density. Both have gradients.

        Unlike `log_prob`, it stays exact where tanh rounds to ±1.
        """
        x = self.mean + self.std * noise
        own = 0.5 * noise**2 + jnp.log(self.std) + _LOG_ROOT_TWO_PI + self._log_slope(x)
        return self._shifted(noise), -own.sum(-1)

    def mode(self) -> Array:
        """Returns the median action, `[..., n]`, which is what greedy play takes."""
        return self.centre + self.radius * jnp.tanh(self.mean)

    def log_prob(self, action: Array) -> Array:
        """Returns the log-density of the whole vector, `[...]`. A bound counts as just inside."""
        chex.assert_equal_shape([action, self.mean])
        x = jnp.arctanh(jnp.clip((action - self.centre) / self.radius, -1 + 1e-6, 1 - 1e-6))
        return Normal(self.mean, self.std).log_prob(x) - self._log_slope(x).sum(-1)

    def entropy(self) -> Array:
        """Returns the entropy of the whole vector, `[...]`, by Gauss-Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(32)
        slopes = jax.vmap(lambda z: self._log_slope(self.mean + self.std * z).sum(-1))(nodes)
        squashing = jnp.tensordot(weights / weights.sum(), slopes, 1)
        return Normal(self.mean, self.std).entropy() + squashing

    def _log_slope(self, x: Array) -> Array:
        """1 − tanh²x is 4·e^(−2x) / (1 + e^(−2x))², whose logarithm does not overflow."""
        return jnp.log(4 * self.radius) - 2 * (x + jax.nn.softplus(-2 * x))

    def _noise(self, key: Array) -> Array:
        return jax.random.normal(key, self.mean.shape)

    def _shifted(self, noise: Array) -> Array:
        return self.centre + self.radius * jnp.tanh(self.mean + self.std * noise)


class ActionValues(struct.PyTreeNode):
    """The ε-greedy policy on `values`, `[..., n]`: the best action, or with the chance ε any.

    Only `legal` actions count, if that is given. The default ε is Mnih et al.'s for evaluation.
    """

    values: Array
    epsilon: Array | float = 0.05
    legal: Array | None = None

    def value_of(self, action: Array) -> Array:
        """Returns Q(s, action), `[...]`."""
        chex.assert_shape(action, self.values.shape[:-1])
        chosen = _parts(jax.nn.one_hot(action, self.values.shape[-1], dtype=bool))
        pairs = zip(chosen, _parts(self.values), strict=True)
        return Categorical(self.values)._total(jnp.where(mask, x, 0) for mask, x in pairs)

    def best_value(self) -> Array:
        """Returns the highest value of a legal action, `[...]`."""
        return self.value_of(self.mode())

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[...]`."""
        return self._shifted(self._noise(key))

    def mode(self) -> Array:
        """Returns the best action, `[...]`; of equals the first."""
        return _argmax(self.values if self.legal is None else self._only_legal(self.values))

    def log_prob(self, action: Array) -> Array:
        """Returns log π(action), `[...]`."""
        chex.assert_shape(action, self.values.shape[:-1])
        chance = self.epsilon / self._count() + (1 - self.epsilon) * (action == self.mode())
        if self.legal is not None:
            chance *= ActionValues(self.legal.astype(float)).value_of(action)
        return jnp.log(chance)

    def entropy(self) -> Array:
        """Returns −Σ π·log π, `[...]`."""
        count = self._count()
        other = jnp.broadcast_to(self.epsilon / count, self.values.shape[:-1])
        return (count - 1) * entr(other) + entr(1 - self.epsilon + other)

    def masked(self, mask: Array) -> Self:
        """Returns the policy over the actions where `mask` is set. An empty one is ignored."""
        chex.assert_equal_shape([mask, self.values])
        legal = jnp.asarray(mask, bool) & (True if self.legal is None else self.legal)
        return self.replace(legal=legal | ~legal.any(-1, keepdims=True))

    def _only_legal(self, x: Array) -> Array:
        return jnp.where(jnp.asarray(self.legal), x, -jnp.inf)

    def _count(self) -> Array | int:
        return self.values.shape[-1] if self.legal is None else self.legal.sum(-1)

    def _noise(self, key: Array) -> Array:
        return jax.random.uniform(key, self.values.shape[:-1])

    def _shifted(self, noise: Array) -> Array:
        """A draw below ε is still uniform there, so it also says which action."""
        count = self._count()
        rank = jnp.minimum(noise / self.epsilon * count, count - 1).astype(int)
        if self.legal is not None:
            rank = (self.legal.cumsum(-1) <= rank[..., None]).sum(-1)
        return jnp.where(noise < self.epsilon, rank, self.mode())


class Joint(struct.PyTreeNode):
    """Independent distributions in a tree of `parts`. Its actions are the like tree."""

    parts: Any

    def sample(self, key: Array) -> Action:
        """Returns a drawn action."""
        keys = iter(jax.random.split(key, len(jax.tree.leaves(self.parts, is_distribution))))
        return self.map(lambda _, part: part.sample(next(keys)))

    def mode(self) -> Action:
        """Returns the likeliest action."""
        return self.map(lambda _, part: part.mode())

    def log_prob(self, action: Action) -> Array:
        """Returns the sum of the parts' log-probabilities, `[...]`."""
        each = self.map(lambda _, part, own: part.log_prob(own), action)
        return functools.reduce(jnp.add, jax.tree.leaves(each))

    def entropy(self) -> Array:
        """Returns the sum of the parts' entropies, `[...]`."""
        return functools.reduce(jnp.add, jax.tree.leaves(self.map(lambda _, part: part.entropy())))

    def masked(self, masks: Mapping[str, Array]) -> Self:
        """Returns it with a mask on each part that is named, as "move" or "arm/0"."""
        return self.replace(parts=self.map(lambda k, x: x.masked(masks[k]) if k in masks else x))

    def map(self, function: Callable, *trees: object) -> Any:
        """Returns the tree of `function(name, part, *its leaf of each of the trees)`."""

        def one(path: jax.tree_util.KeyPath, *leaves: object) -> object:
            return function(leaf_name(path), *leaves)

        return jax.tree.map_with_path(one, self.parts, *trees, is_leaf=is_distribution)


Distribution = ActionValues | Categorical | Joint | MultiCategorical | Normal | TanhNormal


def pad_choices(x: Array, sizes: Sequence[int], fill: float) -> Array:
    """Returns `[..., sum(sizes)]` as a row for each size, `[..., len(sizes), max(sizes)]`."""
    chex.assert_axis_dimension(x, -1, sum(sizes))
    if len(set(sizes)) == 1:
        return x.reshape(*x.shape[:-1], len(sizes), sizes[0])
    edges = [(0, 0)] * (x.ndim - 1)
    parts = jnp.split(x, np.cumsum(sizes)[:-1], axis=-1)
    rows = (
        jnp.pad(y, [*edges, (0, max(sizes) - y.shape[-1])], constant_values=fill) for y in parts
    )
    return jnp.stack(list(rows), axis=-2)


def is_distribution(x: object) -> TypeGuard[Distribution]:
    """Returns whether `x` is one of ours, or a user's own with the same methods."""
    return hasattr(x, "log_prob")


class Draw(NamedTuple):
    """A key, and any noise that has been drawn with it already."""

    key: Array
    noise: Array | None


def draw_ahead(like: Distribution, key: Array) -> Draw:
    """Draws the noise of `like.sample(key)`, which needs only the distribution's shapes.

    There is none for a user's own kind, nor for many actions, whose noise would fill the memory.
    """
    few = type(like) is Categorical and like.logits.shape[-1] <= _FEW
    ours = few or type(like) in (ActionValues, Normal, TanhNormal)
    return Draw(key, like._noise(key) if ours else None)  # type: ignore[union-attr]


def sample(dist: Distribution, drawn: Draw) -> Array:
    """Returns `dist.sample(drawn.key)`."""
    if drawn.noise is None:
        return dist.sample(drawn.key)
    return dist._shifted(drawn.noise)  # type: ignore[union-attr]


def _argmax(scores: Array) -> Array:
    """Among a few, it compares one by one, which fuses."""
    if scores.shape[-1] > _FEW:
        return scores.argmax(-1)
    best, *others = jnp.unstack(scores, axis=-1)
    action = jnp.zeros(best.shape, int)
    for index, score in enumerate(others, 1):
        action, best = jnp.where(score > best, index, action), jnp.maximum(score, best)
    return action


def _parts(x: Array) -> list[Array]:
    """Returns `[..., n]` as `[n, N]`; if n is small row by row, so that sums over it fuse."""
    x = jnp.asarray(x).T.reshape(x.shape[-1], -1)
    return jnp.split(x, len(x)) if len(x) <= _FEW else [x]


def _sum(parts: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, (x.sum(0) for x in parts))
