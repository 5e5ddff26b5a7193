"""ReDo (Sokar et al. 2023), for an `MLP`: jaxrl train Acrobot-v1 --agent redo.py:make"""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

import jaxrl

HEADS = {"actor": ["policy"], "critic": ["value"], "torso": ["policy", "value", "values"]}


class ReDo(jaxrl.Stage):
    """Gives each dormant unit new incoming weights, and outgoing weights of 0."""

    threshold: float = jaxrl.setting(0.025, 0, help="of a unit's mean size over its layer's")
    period: int = jaxrl.setting(250, 1, help="updates between two resets")

    def rewrite(self, ctx, weights, batch):
        policy = weights["policy"]
        dormant = {}
        for layer, x in ctx.activations(policy, batch.obs).items():
            size = jnp.abs(x).mean((0, 1))
            dormant[layer] = size <= self.threshold * size.mean()

        due = (ctx.updates + 1) % self.period == 0
        new = flatten_dict(policy, sep="/")
        restart = dict.fromkeys(new, False)

        def write(name, where, value):
            name = f"params/{name}"
            if name in new:
                new[name] = jnp.where(due & where, value, new[name])
                restart[name] = restart[name] | (due & where)

        draw = jax.nn.initializers.he_uniform()
        for key, (layer, own) in zip(
            jax.random.split(ctx.key, len(dormant)), dormant.items(), strict=True
        ):
            write(f"{layer}/kernel", own, draw(key, new[f"params/{layer}/kernel"].shape))
            write(f"{layer}/bias", own, 0)
        for layer, own in dormant.items():  # last, so that a new unit reads no other new one
            stem, _, number = layer.rpartition("_")
            following = f"{stem}_{int(number) + 1}"
            for reader in [following] if following in dormant else HEADS[layer.split("/")[0]]:
                write(f"{reader}/kernel", own[:, None], 0)

        share = jnp.concatenate(list(dormant.values())).mean()
        new, restart = ({"policy": unflatten_dict(x, sep="/")} for x in (new, restart))
        return new, restart, {"dormant": share}


def make(env, env_params):
    agent = jaxrl.make_agent(env, env_params, "dqn")
    return agent.replace(stages=(ReDo(), *agent.stages))
