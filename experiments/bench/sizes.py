"""The workloads' sizes, which the benchmarks share."""

__all__: list[str] = []

PPO = {"num_steps": 32, "epochs": 4, "minibatches": 8, "network.encoder.hidden": (64, 64)}
STANDARD, STANDARD_STEPS = PPO | {"num_envs": 2048}, 2**21
SMALL = PPO | {"num_envs": 8, "minibatches": 4, "network.encoder.hidden": (32, 32)}
SMALL_STEPS = 25_600
