"""The environment of the stored run `flattened`, which holds this file's hash."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Gauges(gymnasium.Env):
    """Pays for naming the lamp that is lit, in episodes of five steps."""

    observation_space = Dict([("level", Box(0, 10, (2,))), ("lamp", Discrete(3))])
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.lamp)
        return self.show(), reward, False, self.time == 5, {}

    def show(self):
        self.lamp = int(self.np_random.integers(3))
        return {"level": self.np_random.uniform(0, 10, 2).astype(np.float32), "lamp": self.lamp}
