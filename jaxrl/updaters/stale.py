"""A3C's delay without its races (Mnih et al. 2016), so that a seed fixes the result."""

from functools import partial

import jax

from jaxrl.core.minibatches import Epochs, Minibatch
from jaxrl.core.updater import Problem, TrainState
from jaxrl.types import Metrics
from jaxrl.updaters.plain import descend, gradient

UNROLL = 4  # a loop would copy each worker's gradient out of the stack


def stale(problem: Problem, state: TrainState, epochs: Epochs) -> tuple[TrainState, Metrics]:
    """Each minibatch is a worker. All take their gradients at once, and apply them in turn."""

    def epoch(state: TrainState, minibatches: Minibatch) -> tuple[TrainState, Metrics]:
        gradients = jax.vmap(partial(gradient, problem, state))(minibatches)
        steps = minibatches, gradients
        return jax.lax.scan(lambda s, x: descend(problem, s, *x), state, steps, unroll=UNROLL)

    return epochs.scan(epoch, state)
