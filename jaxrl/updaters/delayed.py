"""A policy that moves less often than its critics (Fujimoto et al. 2018)."""

from operator import itemgetter

import jax

from jaxrl.core.minibatches import Epochs, Minibatch
from jaxrl.core.updater import Problem, TrainState
from jaxrl.types import Metrics
from jaxrl.updaters.plain import descend, gradient


def delayed(
    delay: int, problem: Problem, state: TrainState, epochs: Epochs
) -> tuple[TrainState, Metrics]:
    """Of each `delay` gradient steps, only the last moves the policy, and gives metrics."""

    def steps(state: TrainState, minibatches: list[Minibatch]) -> tuple[TrainState, Metrics]:
        """They are written out, so that none needs a branch."""
        for number, minibatch in enumerate(minibatches, 1):
            minibatch = minibatch.replace(trains_policy=number == delay)
            state, metrics = descend(problem, state, minibatch, gradient(problem, state, minibatch))
        return state, metrics

    def epoch(state: TrainState, minibatches: Minibatch) -> tuple[TrainState, Metrics]:
        each = [jax.tree.map(itemgetter(slice(i, None, delay)), minibatches) for i in range(delay)]
        return jax.lax.scan(steps, state, each)

    return epochs.scan(epoch, state)
