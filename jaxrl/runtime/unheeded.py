"""Settings that would do nothing. A new training refuses them; a stored one opens as it is."""

from collections.abc import Sequence

import jaxrl
from jaxrl.errors import InputError
from jaxrl.stages.buffer import Buffer

__all__: list[str] = []


def refuse(agents: Sequence["jaxrl.Agent"], steps: float) -> None:
    """Refuses a λ that none of the agents reads, and a training that ends before it learns."""
    buffers = [next((x for x in agent.stages if isinstance(x, Buffer)), None) for agent in agents]
    for agent, buffer in zip(agents, buffers, strict=True):
        for name in ("lam", "value_lam") if all(buffers) else ():
            value, default = getattr(agent, name), getattr(type(agent), name)
            if name in agent.schedules or (isinstance(value, int | float) and value != default):
                raise InputError(f"{name} does nothing beside a buffer; n_step sets its targets")
        made = agent.updates_for(steps) * agent.num_envs * agent.num_steps
        if buffer and isinstance(buffer.warmup, int | float) and made < buffer.warmup:
            raise InputError(
                f"nothing is learned before {buffer.name}.warmup={buffer.warmup:,.0f} steps, and "
                f"the run has {made:,}; give more steps, or a shorter warmup"
            )
