"""The agents that play Mario: their networks, stages and settings."""

from flax import linen as nn
from jax import Array

from jaxrl import A2C, PPO, Agent, Batch, Context, Stage, setting
from jaxrl.envs.mario import Mario
from jaxrl.errors import InputError
from jaxrl.experiments.runs.record import Record
from jaxrl.networks import MLP, ActorCritic, Conv, Output
from jaxrl.presets import curiosities
from jaxrl.types import EnvParams, Memory, Metrics

ALGORITHMS: dict[str, dict[str, object]] = {
    "ppo": {"num_steps": 64, "epochs": 4, "minibatches": 4, "learning_rate": 5e-4},
    "a2c": {"num_steps": 20, "epochs": 1, "minibatches": 1, "learning_rate": 1e-3},
}
ON_TILES = {  # of PPO, whose updates are then cheap
    "num_steps": 128,
    "epochs": 8,
    "lam": 0.9,
    "learning_rate": 7e-4,
    "rate_floor": 0.0,
    "target_kl": 0.03,
    "ppo.entropy_weight": "0.003:0",
}
# In their place, where nothing pays on the way to the flag.
UNPAID = {"learning_rate": 1e-3, "ppo.entropy_weight": 0.003}
BONUSES = {  # by the reward
    "sparse": {"scale": 0.003},  # a twentieth of what running pays, as with the dense reward
    "flag": {"scale": 0.01},  # staying alive for it is worth far less than the flag
    "none": {"fade": 0.0},  # it is all that there is
}
ORIGINAL = {
    "gamma": 0.9,
    "lam": 1.0,
    "learning_rate": 7e-4,
    "rate_floor": 1.0,
    "max_grad_norm": 40.0,
    "normalize_reward": False,
    "network.encoder.standardize": True,
}
RAW_BONUS = {"scale": 1.44, "normalize": False, "fade": 0.0, "learning_rate": 1e-4}


class Screen(Conv):
    """The encoder of Pathak et al. (2017). Pictures stay bytes until here."""

    channels: tuple[int, ...] = setting((32,) * 4, 1)
    stride: int = setting(2, 1)
    # In grey, Mario is nearly the shade of the sky.
    standardize: bool = setting(True, help="each picture, by its own mean and deviation")

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        x, picture = obs / 255, (-3, -2, -1)
        if self.standardize:
            x = (x - x.mean(picture, keepdims=True)) / (x.std(picture, keepdims=True) + 0.01)
        return super().__call__(x, train)


class Weighted(A2C):
    """A2C with the original's λ, which weights it against the ICM's loss."""

    weight: float = setting(0.1, 0, help="--preset original: its λ, the weight of this loss")

    @property
    def name(self) -> str:
        return "a2c"

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        loss, metrics = super().loss(ctx, batch, out)
        return self.weight * loss, metrics


class Distance(Stage):
    """Logs how far the episodes that ended in a rollout got; NaN if none did."""

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        means = {"mean_x": batch.info["best_x"], "flag_rate": batch.info["flag"]}
        return ctx.memory, batch, {name: x.mean(where=batch.finished) for name, x in means.items()}


def make(env: Mario, env_params: EnvParams, record: Record) -> Agent:
    """Returns the agent that the flags of `jaxrl mario train` ask for."""
    original, algo = record["preset"] == "original", record["algo"]
    observation, reward = record["observation"], record["reward"]
    actions = int(env.action_space(env_params).n)
    if observation == "pixels":
        screen = Screen(hidden=(), activation="elu", standardize=not original)
        network = ActorCritic(actions, encoder=screen.clone(hidden=(256,)), shared=True)
        bonus: dict[str, object] = {"encoder": screen, "width": 256}
    else:
        network = ActorCritic(actions, encoder=MLP((128, 128), "relu"))
        bonus = {"encoder": MLP((128, 64), "elu"), "width": 128}
    bonus |= BONUSES.get(reward, {})
    loss = PPO() if algo == "ppo" else A2C()
    settings = {"num_envs": 8, "gamma": 0.95, "normalize_obs": False, **ALGORITHMS[algo]}
    settings["stagger"] = False  # its episodes end at different times by themselves
    if (algo, observation, original) == ("ppo", "tiles", False):
        paid = reward in ("dense", "sparse")
        settings |= ON_TILES if paid else UNPAID
        if paid and "num_steps" not in record.get("settings", ()):  # 8 must divide it
            settings["minibatches"] = 8
    if original:
        bonus |= RAW_BONUS
        loss = (loss if algo == "ppo" else Weighted()).replace(value_weight=1.0)
    stages = (Distance(), loss, *_bonuses(record, bonus))
    return Agent(env, env_params, network, stages).set(settings | (ORIGINAL if original else {}))


def _bonuses(record: Record, fields: dict[str, object]) -> list[Stage]:
    """Returns the curiosities, each with those of the `fields` that it has."""
    name = record.get("curiosity", not record["no_curiosity"])
    if name and record["no_curiosity"]:
        raise InputError(f"--no-curiosity and --set curiosity={name} disagree; give one of them")
    if record["preset"] == "original" and name and str(name).lower() not in ("true", "icm"):
        raise InputError(
            "--preset original has the ICM; for another curiosity, give "
            "--observation pixels --algo a2c"
        )
    stages = curiosities(name)
    return [x.replace(**{k: v for k, v in fields.items() if hasattr(x, k)}) for x in stages]
