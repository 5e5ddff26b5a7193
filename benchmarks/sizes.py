"""The sizes of the workloads on the host, and of that with curiosity."""

from typing import Any

from jaxrl.experiments.bench.sizes import PPO

# As Stable-Baselines3 has it: nothing is normalized but the advantages, and the rate is constant.
HOST = PPO | {
    **{"num_envs": 8, "num_steps": 128, "minibatches": 4, "learning_rate": 1e-3, "rate_floor": 1.0},
    **{"gamma": 0.99, "lam": 0.95, "ppo.entropy_weight": 0.01, "ppo.min_spread": 0.0},
    **{"normalize_obs": False, "normalize_reward": False},
}
# task: its settings and steps. LunarLander has the RL Zoo's γ, λ and minibatches of 64, to land.
HOST_TASKS: dict[str, tuple[dict[str, Any], int]] = {
    "CartPole-v1": (HOST, 2**16),
    "LunarLander-v3": (HOST | {"gamma": 0.999, "lam": 0.98, "minibatches": 16}, 2**18),
}
# Our default agent with its ICM, but with the normalization and the rate of `HOST`.
CURIOUS_STEPS = 2**17
CURIOUS = HOST | {
    **{"num_envs": 128, "num_steps": 32, "minibatches": 8, "curiosity": "icm"},
    **{"icm.scale": 0.05, "icm.fade": 0.0, "icm.encoder.hidden": (64, 32), "icm.width": 64},
}
