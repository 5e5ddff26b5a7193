"""Stable-Baselines3's and SBX's side of `bench host`. Another Python runs it."""

import importlib
from typing import Any

__all__: list[str] = []


def ppo(package: str, env: str, settings: dict[str, Any], steps: int, episodes: int) -> Any:
    """The first update is not timed, as SBX compiles in it. The result is by drawn actions."""
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)  # which is quicker for so small a network
    size = settings["num_envs"] * settings["num_steps"]
    own = {
        "n_steps": settings["num_steps"],
        "batch_size": size // settings["minibatches"],
        "n_epochs": settings["epochs"],
        "learning_rate": settings["learning_rate"],
        "gamma": settings["gamma"],
        "gae_lambda": settings["lam"],
        "ent_coef": settings["ppo.entropy_weight"],
        "policy_kwargs": {"net_arch": list(settings["network.encoder.hidden"])},
    }

    def made(count: int, seed: int) -> Any:
        # By default they are made ready to draw, and LunarLander then simulates its exhaust too.
        return make_vec_env(env, count, seed, env_kwargs={"render_mode": None})

    def play(timer: Any, seed: int) -> tuple[float, float]:
        envs = made(settings["num_envs"], seed)
        model = importlib.import_module(package).PPO("MlpPolicy", envs, seed=seed, **own)
        model.learn(size)
        with timer:
            model.learn(steps - size, reset_num_timesteps=False)
        fresh = made(episodes, seed + 2**20)
        return steps - size, evaluate_policy(model, fresh, episodes, deterministic=False)[0]

    return play
