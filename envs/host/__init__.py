"""The bridge to Gymnasium: environments that step on the host, while the agent stays compiled."""

from jaxrl.envs.host.bridge import Host
from jaxrl.envs.host.player import Episode
from jaxrl.envs.host.vector import VectorHost

__all__ = ["Episode", "Host", "VectorHost"]
