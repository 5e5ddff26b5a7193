"""Q-learning from many environments at once, with no buffer and no target network."""

from jax import Array

from jaxrl import losses
from jaxrl.core.stage import Context, Stage
from jaxrl.distributions import ActionValues
from jaxrl.errors import InputError
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.types import Metrics
from jaxrl.utils import masked_mean


class PQN(Stage):
    """The parallelised Q-network (Gallici et al. 2024). LayerNorm in the encoder keeps it stable.

    A `QNetwork`'s value is that of its best action, so the loop's λ-return is `returns.q_lambda`.
    """

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        if not isinstance(out.dist, ActionValues):
            raise InputError("PQN needs a network that gives ActionValues, such as QNetwork")
        values = out.dist.value_of(batch.action)
        loss = losses.value(values, batch.target, where=batch.valid) / 2
        return loss, {"value_loss": loss, "q": masked_mean(values, batch.valid)}
