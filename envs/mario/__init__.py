"""Super Mario Bros on the NES emulator. It needs the extra `mario`."""

from jaxrl.envs.mario.game import Game, Mario

__all__ = ["Game", "Mario"]
