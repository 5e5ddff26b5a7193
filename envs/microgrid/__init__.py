"""A microgrid with wind, a battery, heated houses and loads that respond to its price."""

from jaxrl.envs.microgrid.environment import Microgrid
from jaxrl.envs.microgrid.params import Params

__all__ = ["Microgrid", "Params"]
