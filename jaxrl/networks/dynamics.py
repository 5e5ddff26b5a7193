"""The networks of the intrinsic rewards."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.networks.mlp import Dense, features_first, features_last
from jaxrl.types import Obs


class Dynamics(nn.Module):
    """The ICM's three networks: features φ, a forward model and an inverse model."""

    encoder: nn.Module
    width: int
    detach_target: bool

    @nn.compact
    def __call__(self, obs: Obs, action: Array, next_obs: Obs) -> tuple[Array, Array, Array]:
        """Returns the predicted φ(next_obs), the true one, and the guess at `action`, a vector."""
        # Each environment's observations before and after, as neighbours in one batch.
        pairs = jax.tree.map(lambda *x: jax.lax.collapse(jnp.stack(x, axis=2), 1, 3), obs, next_obs)
        both = features_first(self.encoder.copy(name="features")(pairs, False))
        both, steps = both.reshape(len(both), -1, 2, len(action)), action.shape[:2]
        features, next_features = (x.reshape(len(x), -1) for x in jnp.unstack(both, axis=2))

        def model(name: str, inputs: list[Array], size: int) -> Array:
            hidden = Dense(self.width, name=f"{name}_hidden")(jnp.concatenate(inputs))
            return features_last(Dense(size, 1.0, name=name)(nn.relu(hidden)), steps)

        predicted = model("forward", [features, features_first(action)], len(features))
        guess = model("inverse", [features, next_features], action.shape[-1])
        target = jax.lax.stop_gradient(next_features) if self.detach_target else next_features
        return predicted, features_last(target, steps), guess


class Ensemble(nn.Module):
    """Forward models that differ in their first weights."""

    models: int
    width: int

    @nn.compact
    def __call__(self, features: Array, action: Array) -> Array:
        """Returns each model's next features, `[models, T, B, F]`."""
        inputs, size = features_first(jnp.concatenate([features, action], -1)), features.shape[-1]
        hidden = jnp.split(nn.relu(Dense(self.models * self.width)(inputs)), self.models)
        return jnp.stack([features_last(Dense(size, 1.0)(x), action.shape[:2]) for x in hidden])


class Critic(nn.Module):
    """A value for each observation, `[T, B]`."""

    encoder: nn.Module

    @nn.compact
    def __call__(self, obs: Obs) -> Array:
        features = self.encoder.copy(name="features")(obs, False)
        return features_last(Dense(1, 1.0)(features_first(features)), features.shape[:2])[..., 0]
