"""An encoder for each leaf of an observation that is a tree, or that holds codes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.networks.conv import Conv, Nature
from jaxrl.networks.mlp import MLP
from jaxrl.types import Obs
from jaxrl.utils import named_leaves

ENCODERS = (MLP, Conv, Nature)
ONE_HOT, EMBEDDING = 64, 16  # up to the first, a code is one-hot; above, it is that many numbers
PICTURE, LARGE_PICTURE = 8, 48  # the least sides


class Leaves(nn.Module):
    """Encodes each leaf, and then all together, with the sizes and activation of `encoder`.

    `codes` has the values of each channel of the leaves that hold codes. One-hot, a code picks its
    embedding from the next layer's weights. A picture gets a convolution, and the rest a layer.
    """

    encoder: Any  # one of `ENCODERS`
    codes: tuple[tuple[str, tuple[int, ...]], ...]

    @nn.compact
    def __call__(self, obs: Obs, train: bool = False) -> Array:
        own, codes = self.encoder, dict(self.codes)
        if hasattr(obs, "shape"):
            return own.copy(name="codes")(self._embedded("codes", obs, codes[""]), train)
        layer = own if isinstance(own, MLP) else MLP(own.hidden, own.activation, norm=own.norm)
        parts = []
        for name, x in named_leaves(obs).items():
            picture = self._for_pictures(x.shape[2:], name in codes)
            x = self._embedded(name, x, codes[name]) if name in codes else x
            encoder = picture or layer.copy(hidden=own.hidden[:1], parent=None)
            parts.append(encoder.copy(name=f"leaf_{_safe(name)}")(x, train))
        together = layer.copy(hidden=own.hidden[1:] or own.hidden, name="together")
        return together(jnp.concatenate(parts, axis=-1), train)

    @nn.nowrap
    def _for_pictures(self, shape: tuple[int, ...], coded: bool) -> Conv | None:
        """An `MLP` stands for a `Conv` where there are channels; a `Conv` takes any grid too."""
        own, side = self.encoder, sorted(shape)[-2] if len(shape) in (2, 3) else 0
        if isinstance(own, Conv):
            least = LARGE_PICTURE if isinstance(own, Nature) else 3
            layout = "last" if coded else own.layout
            return own.copy(layout=layout, parent=None) if side >= least else None
        if len(shape) != 3 or side < PICTURE:
            return None
        kind = Nature if side >= LARGE_PICTURE else partial(Conv, hidden=own.hidden[:1])
        return kind(layout="last" if coded else "auto", norm=own.norm, parent=None)

    @nn.nowrap
    def _embedded(self, name: str, x: Array, sizes: tuple[int, ...]) -> Array:
        """Returns codes as vectors on the last axis. A picture's channels are joined there."""

        def vectors(index: int, codes: Array, size: int) -> Array:
            if size <= ONE_HOT:
                return jax.nn.one_hot(codes, size, dtype=jnp.float32)
            table = nn.Embed(size, EMBEDDING, name=f"table_{_safe(name)}_{index}")
            return table(jnp.clip(codes, 0, size - 1))

        if len(sizes) == 1:
            found = vectors(0, x, sizes[0])
            return jax.lax.collapse(found, 4) if x.ndim == 5 else found
        each = map(vectors, range(len(sizes)), jnp.unstack(x, axis=-1), sizes)
        return jnp.concatenate(list(each), axis=-1)


def _safe(name: str) -> str:
    """A checkpoint joins names by dots, and keeps each as a path."""
    return name.replace("/", "-")
