"""The workloads' sizes, which the benchmarks share."""

__all__: list[str] = []

PPO = {"num_steps": 32, "epochs": 4, "minibatches": 8, "network.encoder.hidden": (64, 64)}
STANDARD, STANDARD_STEPS = PPO | {"num_envs": 2048}, 2**21
SMALL = PPO | {"num_envs": 8, "minibatches": 4, "network.encoder.hidden": (32, 32)}
SMALL_STEPS = 25_600
# As Stable-Baselines3 has it: nothing is normalized but the advantages, and the rate is constant.
HOST = PPO | {
    **{"num_envs": 8, "num_steps": 128, "minibatches": 4, "learning_rate": 1e-3, "rate_floor": 1.0},
    **{"gamma": 0.99, "lam": 0.95, "ppo.entropy_weight": 0.01, "ppo.min_spread": 0.0},
    **{"normalize_obs": False, "normalize_reward": False},
}
HOST_STEPS = {"CartPole-v1": 2**16, "LunarLander-v3": 2**18}
