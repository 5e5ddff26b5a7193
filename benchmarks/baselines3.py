"""The peers of `host` and `curiosity`: Stable-Baselines3, SBX and RLeXplore.

Another Python runs it.
"""

import importlib
from typing import Any

from benchmarks.worker import Round, Timer


def ppo(package: str, env: str, settings: dict[str, Any], steps: int, episodes: int) -> Round:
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

    def play(timer: Timer, seed: int) -> tuple[float, float]:
        envs = made(settings["num_envs"], seed)
        model = importlib.import_module(package).PPO("MlpPolicy", envs, seed=seed, **own)
        curious = _icm(envs, settings) if "curiosity" in settings else None
        model.learn(size, curious)
        with timer:
            model.learn(steps - size, curious, reset_num_timesteps=False)
        fresh = made(episodes, seed + 2**20)
        return steps - size, evaluate_policy(model, fresh, episodes, deterministic=False)[0]

    return play


def _icm(envs: Any, settings: dict[str, Any]) -> Any:
    """Returns a callback that adds the bonus of RLeXplore's ICM, with our layers in it.

    It learns for as many epochs as the policy does, as ours. Its own default is one.
    """
    import torch
    from rllte.xplore.reward import ICM
    from stable_baselines3.common.callbacks import BaseCallback
    from torch import nn

    (hidden, features), width = settings["icm.encoder.hidden"], settings["icm.width"]
    seen, actions = envs.observation_space.shape[0], envs.action_space.n
    size = settings["num_envs"] * settings["num_steps"] // settings["minibatches"]
    icm = ICM(envs, beta=settings["icm.scale"], latent_dim=features, batch_size=size)
    trunks = {
        "encoder": [nn.Linear(seen, hidden), nn.ELU(), nn.Linear(hidden, features), nn.ELU()],
        "im": [nn.Linear(2 * features, width), nn.ReLU(), nn.Linear(width, actions)],
        "fm": [nn.Linear(features + actions, width), nn.ReLU(), nn.Linear(width, features)],
    }
    for name, layers in trunks.items():
        (model := getattr(icm, name)).trunk = nn.Sequential(*layers)
        setattr(icm, f"{name}_opt", torch.optim.Adam(model.parameters(), 1e-3))

    class Curious(BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_end(self) -> None:
            buffer, now = self.model.rollout_buffer, self.locals
            obs = torch.as_tensor(buffer.observations)
            samples = {
                "observations": obs,
                "next_observations": torch.cat([obs[1:], torch.as_tensor(now["new_obs"])[None]]),
                "actions": torch.as_tensor(buffer.actions),
                **dict.fromkeys(["rewards", "terminateds", "truncateds"]),  # which it never reads
            }
            buffer.rewards += icm.compute(samples, sync=False).numpy()
            buffer.compute_returns_and_advantage(now["values"], now["dones"])
            for _ in range(settings["epochs"]):
                icm.update(samples)

    return Curious()
