"""Other JAX suites' environments, behind gymnax's `reset` and `step`.

Each adapter takes an environment that you have made. None imports its suite until it is used.
"""

from jaxrl.envs.adapters.five_values import FiveValues
from jaxrl.envs.adapters.grids import Navix, XLand, XMiniGrid
from jaxrl.envs.adapters.physics import Brax, Playground
from jaxrl.envs.adapters.puzzles import Jumanji
from jaxrl.envs.adapters.teams import JaxMARL
from jaxrl.envs.adapters.trials import Trials

__all__ = [
    "Brax",
    "FiveValues",
    "JaxMARL",
    "Jumanji",
    "Navix",
    "Playground",
    "Trials",
    "XLand",
    "XMiniGrid",
]
