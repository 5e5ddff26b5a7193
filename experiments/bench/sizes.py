"""The sizes of the workloads that are timed, and whose launches are counted."""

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
