"""Settings that would do nothing. A new training refuses them; a stored one opens as it is."""

import jaxrl
from jaxrl.errors import InputError
from jaxrl.stages.buffer import Buffer

__all__: list[str] = []


def names(agent: "jaxrl.Agent") -> tuple[str, ...]:
    """Returns the agent's own settings that nothing reads."""
    return ("lam", "value_lam") if _buffers(agent) else ()


def refuse(agent: "jaxrl.Agent", steps: float) -> None:
    """Refuses any of those that was changed, and a training that ends before it learns."""
    for name in names(agent):
        value, default = getattr(agent, name), getattr(type(agent), name)
        if name in agent.schedules or (isinstance(value, int | float) and value != default):
            raise InputError(f"{name} does nothing beside a buffer, whose targets follow n_step")
    made = agent.updates_for(steps) * agent.num_envs * agent.num_steps
    for buffer in _buffers(agent):
        if isinstance(buffer.warmup, int | float) and made < buffer.warmup:
            raise InputError(
                f"nothing is learned before {buffer.name}.warmup={buffer.warmup:,.0f} steps, and "
                f"the run has {made:,}; give more steps, or a shorter warmup"
            )


def _buffers(agent: "jaxrl.Agent") -> list[Buffer]:
    return [stage for stage in agent.stages if isinstance(stage, Buffer)]
