"""The sum of the stages' losses, as a function of the weights that they train."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import priorities
from jaxrl.core.minibatches import Epochs, Minibatch
from jaxrl.core.model import BATCH_STATS, Model
from jaxrl.core.stage import Context, Stage, overrides, prefixed
from jaxrl.core.state import State
from jaxrl.core.updater import Aux, TrainState
from jaxrl.distributions import ActionValues
from jaxrl.rollout import Batch
from jaxrl.types import Memory, Metrics, Params
from jaxrl.utils import masked_mean, typed_as


@dataclasses.dataclass(frozen=True)
class Objective:
    """One update's. `state`, `model` and `contexts` are as they were when it began."""

    state: State
    model: Model
    contexts: list[tuple[Stage, Context]]
    on_policy: bool  # the batch is the latest rollout, and no buffer's sample
    all_valid: bool

    def loss(
        self, params: dict[str, Params], memory: dict[str, Memory], minibatch: Minibatch
    ) -> tuple[Array, Aux]:
        params, batch = self._weights(params, memory), self._batch(minibatch)
        model, steps = self.model.replace(params=params["policy"]), (batch.obs, batch.first)
        _, out, moved = model.apply(minibatch.carry, *steps, True, minibatch.keys["dropout"])
        out, total, metrics, kl = model.at_level(out), jnp.zeros(()), Metrics(), None
        written: dict[str, Memory] = {"policy": moved} if moved else {}
        for stage, ctx in self._stages("loss", params, memory, minibatch):
            result: tuple = stage.loss(ctx, batch, out)
            loss, own, *new = result
            if new:
                written[stage.name] = typed_as(ctx.memory, *new)
            if priorities.SLOT in memory and "priority" in own:
                own, written[priorities.SLOT] = priorities.take(own, memory, minibatch.step)
            total, metrics = total + loss, metrics | prefixed(stage, own)

        if self.on_policy and not isinstance(out.dist, ActionValues):
            if self.model.differs_in_training(minibatch.carry, *steps):  # noise is no real move
                _, out = model(minibatch.carry, *steps)
            # The mean of ρ − 1 − log ρ is the KL divergence too, and no term of it is negative.
            log_ratio = out.dist.log_prob(batch.action) - batch.log_prob
            terms = jnp.maximum(jnp.expm1(log_ratio) - log_ratio, 0)
            metrics["kl"] = kl = masked_mean(terms, batch.valid)
        metrics = {name: x.astype(float) for name, x in (metrics | {"loss": total}).items()}
        return total, Aux(metrics, written, kl)

    def precompute(self, minibatch: Minibatch) -> dict[str, object]:
        stages = self._stages("precompute", self.state.params, {}, minibatch)
        return {stage.name: stage.precompute(ctx, self._batch(minibatch)) for stage, ctx in stages}

    def after_step(
        self, params: dict[str, Params], memory: dict[str, Memory], minibatch: Minibatch
    ) -> dict[str, Memory]:
        stages = self._stages("after_step", self._weights(params, memory), memory, minibatch)
        return {stage.name: stage.after_step(ctx) for stage, ctx in stages}

    def start(self, epochs: Epochs) -> TrainState:
        """Returns the part of the state that gradient steps change."""
        state, policy = self.state, self.model.params
        params = {k: x for k, x in state.params.items() if k == "policy" or jax.tree.leaves(x)}
        memory = {
            stage.name: ctx.memory
            for stage, ctx in self.contexts
            if overrides(stage, "loss") or overrides(stage, "after_step")
        }
        if not self.on_policy and priorities.IMPORTANCE in epochs.grouped.info:
            memory[priorities.SLOT] = jnp.zeros(epochs.grouped.valid.shape)
        if BATCH_STATS in policy:
            memory["policy"] = {BATCH_STATS: policy[BATCH_STATS]}
        return TrainState(
            params, {k: state.opt_states[k] for k in params}, memory, jnp.array(False)
        )

    def finish(self, trained: TrainState) -> State:
        """Returns the whole state, with that part changed."""
        return self.state.replace(
            params=self._weights(trained.params, trained.memory),
            opt_states=self.state.opt_states | trained.opt_states,
            memory={name: trained.memory.get(name, x) for name, x in self.state.memory.items()},
        )

    def _weights(self, params: dict[str, Params], memory: dict[str, Memory]) -> dict[str, Params]:
        """Returns all weights, and keeps the optimisers off `fixed_params` and batch statistics."""
        fixed = {(stage.name, str(key)) for stage, _ in self.contexts for key in stage.fixed_params}

        def pick(path: jax.tree_util.KeyPath, old: Array, new: Array) -> Array:
            keys = tuple(jax.tree_util.keystr((x,), simple=True) for x in path)
            return old if BATCH_STATS in keys or keys[:2] in fixed else new

        params = jax.tree.map_with_path(pick, self.state.params, self.state.params | params)
        if "policy" in memory:
            params["policy"] = {**params["policy"], **memory["policy"]}
        return params

    def _batch(self, minibatch: Minibatch) -> Batch:
        """Makes `valid` a constant again, if it was one, so that no mean need count it."""
        batch = minibatch.batch
        return batch.replace(valid=jnp.ones_like(batch.valid)) if self.all_valid else batch

    def _stages(
        self, hook: str, params: dict[str, Params], memory: dict[str, Memory], minibatch: Minibatch
    ) -> Iterator[tuple[Stage, Context]]:
        """Yields each stage that has the hook, with its context in this gradient step."""
        for index, (stage, ctx) in enumerate(self.contexts):
            if overrides(stage, hook):
                now = dataclasses.replace(
                    ctx,
                    key=jax.random.fold_in(minibatch.keys[hook], index),
                    params=params[stage.name],
                    memory=memory.get(stage.name, ctx.memory),
                    policy_params=params["policy"],
                    precomputed=minibatch.precomputed.get(stage.name),
                    step=minibatch.step,
                    trains_policy=minibatch.trains_policy,
                )
                yield stage, now
