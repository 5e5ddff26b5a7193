"""rejax's side of the benchmarks. It needs an older gymnax, so another Python runs it."""

import copy
import math
from typing import Any

from benchmarks.worker import Round, Timer, to_score

# PPO's tuned settings in rejax's repository: configs/gymnax/, and benchmark/breakout_1m.yaml.
_NAMES = (
    *("num_envs", "num_steps", "num_epochs", "num_minibatches", "learning_rate"),
    *("max_grad_norm", "gamma", "ent_coef", "normalize_observations"),
)
_TUNED = {
    "CartPole-v1": ("tanh", 5, 100, 5, 5, 7.5e-4, 0.5, 0.99, 0.01, False),
    "Acrobot-v1": ("tanh", 5, 100, 5, 5, 7.5e-4, 0.5, 0.99, 0.01, True),
    "Pendulum-v1": ("swish", 100, 100, 10, 10, 1e-3, 10.0, 0.995, 0.0, True),
    "Breakout-MinAtar": ("tanh", 32, 32, 4, 4, 2.5674e-4, 1.0, 0.995, 0.01, False),
}
_SAME = {  # our name for a setting, and rejax's
    "num_envs": "num_envs",
    "epochs": "num_epochs",
    "learning_rate": "learning_rate",
    "normalize_obs": "normalize_observations",
    "normalize_reward": "normalize_rewards",
    "lam": "td_lambda",
    "epsilon.share": "exploration_fraction",
    "epsilon.end": "eps_end",
    "buffer.size": "buffer_size",
    "buffer.batch_size": "batch_size",
}
_RELU = {"activation": "relu"}
_OWN: dict[str, dict[str, Any]] = {  # where rejax's defaults are not ours
    "ppo": {"learning_rate": 1e-3, "max_grad_norm": 0.5},
    "pqn": {},
    "dqn": {"agent_kwargs": _RELU},
    "sac": {},
    "td3": {"actor_kwargs": _RELU, "critic_kwargs": dict(_RELU), "exploration_noise": 0.2},
}


def train(steps: int, seeds: int, **work: Any) -> Round:
    """The result is the mean return of rejax's own evaluation."""
    import jax

    agent = make_agent(steps, **work)
    each: Any = jax.vmap if seeds > 1 else lambda function: function
    run = jax.jit(each(agent.replace(eval_callback=lambda *_: ()).train))
    evaluate = jax.jit(each(lambda state, key: agent.eval_callback(agent, state, key)[1]))

    def play(timer: Timer, seed: int) -> tuple[float, float]:
        key = jax.random.PRNGKey(seed)
        keys = jax.random.split(key, seeds) if seeds > 1 else key
        with timer:
            state, _ = jax.block_until_ready(run(keys))
        return steps * seeds, evaluate(state, keys).mean()

    return play


def solve(env: str, score: float, every: int, steps: int) -> Round:
    """The tuned agent. The result is the mean of 128 episodes with the likeliest actions."""
    import jax
    import rejax
    from rejax.evaluate import evaluate

    activation, *values = _TUNED[env]
    settings = dict(zip(_NAMES, values, strict=True))
    agent = rejax.PPO.create(env=env, agent_kwargs={"activation": activation}, **settings)
    size = agent.num_envs * agent.num_steps
    updates = math.ceil(every / size)
    # Each call of `init_state` makes a new class of state, so only its leaves are passed on.
    structures = []

    def init(key: Any) -> Any:
        leaves, structure = jax.tree.flatten(agent.init_state(key))
        structures.append(structure)
        return leaves

    def advance(leaves: Any) -> Any:
        state = jax.tree.unflatten(structures[0], leaves)
        state = jax.lax.fori_loop(0, updates, lambda _, x: agent.train_iteration(x), state)
        return jax.tree.map(lambda new, old: new.astype(old.dtype), jax.tree.leaves(state), leaves)

    def mean_return(leaves: Any, key: Any) -> Any:
        state = jax.tree.unflatten(structures[0], leaves)

        def act(obs: Any, _: Any) -> Any:
            if agent.normalize_observations:
                obs = agent.normalize_obs(state.obs_rms_state, obs)
            dist = agent.actor.apply(state.actor_ts.params, obs[None], method="_action_dist")
            return dist.mode()[0]

        return evaluate(act, key, agent.env, agent.env_params, 128)[1].mean()

    return to_score(init, advance, mean_return, updates * size, score, steps)


def make_agent(
    steps: int,
    settings: dict[str, Any],
    algo: str = "ppo",
    env: str = "CartPole-v1",
    with_replacement: bool = False,
) -> Any:
    """Returns rejax's agent with our settings. Its networks are 64-64, unless PPO's are given."""
    import rejax

    own = {theirs: settings[ours] for ours, theirs in _SAME.items() if ours in settings}
    if "buffer.size" in settings:
        # It moves its targets once for all the gradient steps of an update, and we at each.
        steps_each = settings["minibatches"] // settings["num_steps"]
        tau = 0.01 if algo == "dqn" else 0.005
        own |= {"num_epochs": steps_each, "polyak": (1 - tau) ** steps_each, "fill_buffer": 1000}
    else:
        own |= {"num_steps": settings["num_steps"], "num_minibatches": settings["minibatches"]}
    if algo == "ppo":
        hidden = tuple(settings["network.encoder.hidden"])
        own["agent_kwargs"] = {"activation": "tanh", "hidden_layer_sizes": hidden}
    if with_replacement:
        rejax.buffers.ReplayBuffer.sample = _sample
    whole = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    return rejax.get_algo(algo).create(env=env, **copy.deepcopy(_OWN[algo]) | own | whole)


def _sample(buffer: Any, size: int, key: Any) -> Any:
    """Samples as we do. rejax's own way ranks the whole buffer for each minibatch."""
    import jax

    at = jax.random.randint(key, (size,), 0, buffer.num_entries)
    return jax.tree.map(lambda x: x[at], buffer.data)
