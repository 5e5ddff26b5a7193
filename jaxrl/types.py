"""Names for the trees that pass through the loop.

The first seven are pytrees whose layout a user's environment, network or stage decides. The core
only maps over their leaves.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from jax import Array

Obs: TypeAlias = Any  # an observation: an array, or a tree of them
Action: TypeAlias = Any  # an array, or for a `Dict` or `Tuple` space a tree of them
EnvState: TypeAlias = Any
EnvParams: TypeAlias = Any
Params: TypeAlias = Any  # weights that an optimiser trains
Carry: TypeAlias = Any  # a recurrent network's hidden state; `()` if it has none
Memory: TypeAlias = Any  # what a stage keeps besides its weights, such as a target network

Metrics: TypeAlias = dict[str, Array]
Info: TypeAlias = dict[str, Any]  # an environment's own extras, and those that stages add
Scalar: TypeAlias = float | Array  # a float setting, which may be traced

# (key, carry, obs[B], first[B]) -> (carry, action[B], log_prob[B], value[B])
Policy: TypeAlias = Callable[[Array, Carry, Obs, Array], tuple[Carry, Action, Array, Array]]

Tree = TypeVar("Tree")  # any pytree, in a function that returns its like
