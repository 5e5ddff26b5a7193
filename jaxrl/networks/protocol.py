"""What a network is, and what it gives."""

from collections.abc import Callable
from typing import Protocol

from flax import struct
from jax import Array

from jaxrl.distributions import Distribution
from jaxrl.types import Carry, Obs


class Output(struct.PyTreeNode):
    """What a network makes of each step."""

    dist: Distribution  # over the actions
    value: Array  # [T, B]
    features: Array  # [T, B, F], the actor's last hidden layer


class Network(Protocol):
    """A Linen module that is called so. One with memory also has `initial_carry(size)`.

    If it takes a keyword `critic_obs`, it gets there the leaves that only critics may see.
    With a true `large_carry` it gives the carry after the last step alone, as `[1, B, ...]`, and
    a rollout keeps only the one before its first.
    """

    def __call__(
        self, carry: Carry, obs: Obs, first: Array, train: bool, /
    ) -> tuple[Carry, Output]:
        """Returns the carry after each step, and the output. All but `carry` are `[T, B, ...]`."""

    @property
    def init_with_output(self) -> Callable: ...

    @property
    def apply(self) -> Callable: ...
