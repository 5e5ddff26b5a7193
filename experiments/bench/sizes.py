"""The workloads' sizes, which the benchmarks share."""

from typing import Any

PPO = {"num_steps": 32, "epochs": 4, "minibatches": 8, "network.encoder.hidden": (64, 64)}
STANDARD, STANDARD_STEPS = PPO | {"num_envs": 2048}, 2**21
SMALL = PPO | {"num_envs": 8, "minibatches": 4, "network.encoder.hidden": (32, 32)}
SMALL_STEPS = 25_600
# rejax steps its environments once for each round of gradient steps, and has no n-step return.
_REPLAYED = {"num_steps": 1, "n_step": 1, "buffer.size": 2**17, "buffer.batch_size": 128}
_PLAIN = {
    **{"learning_rate": 1e-3, "rate_floor": 1.0, "max_grad_norm": None},
    **{"normalize_obs": False, "normalize_reward": False},
}
_Q = _PLAIN | {"epsilon.share": 0.2, "epsilon.end": 0.15}
_TWINS = _PLAIN | _REPLAYED | {"num_envs": 32, "minibatches": 8}
# algorithm: its task, settings and steps
TRAIN: dict[str, tuple[str, dict[str, Any], int]] = {
    "ppo": ("CartPole-v1", STANDARD, STANDARD_STEPS),
    "pqn": (
        "CartPole-v1",
        _Q | {"num_envs": 128, "num_steps": 32, "epochs": 2, "minibatches": 16, "lam": 0.9},
        2**21,
    ),
    "dqn": (
        "Acrobot-v1",  # on CartPole, both sides' returns with these settings are mostly luck
        _Q | _REPLAYED | {"num_envs": 64, "minibatches": 4, "dqn.huber": 1e6},
        2**18,
    ),
    "sac": ("Pendulum-v1", _TWINS | {"sac.temperature": 1.0}, 2**16),
    "td3": ("Pendulum-v1", _TWINS | {"num_steps": 2, "minibatches": 16}, 2**16),
}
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
