"""rejax's side of the benchmarks. It needs an older gymnax, so another Python runs it."""

import importlib
import math
from typing import Any

__all__: list[str] = []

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


def ppo(settings: dict[str, Any], steps: int, seeds: int) -> Any:
    """Trains on CartPole-v1. The result is the mean return with drawn actions."""
    import jax

    agent = _cartpole(settings, steps)
    each: Any = jax.vmap if seeds > 1 else lambda function: function
    train = jax.jit(each(agent.replace(eval_callback=lambda *_: ()).train))
    evaluate = jax.jit(each(lambda state, key: agent.eval_callback(agent, state, key)[1]))

    def play(timer: Any, seed: int) -> tuple[float, float]:
        key = jax.random.PRNGKey(seed)
        keys = jax.random.split(key, seeds) if seeds > 1 else key
        with timer:
            state, _ = jax.block_until_ready(train(keys))
        return steps * seeds, evaluate(state, keys).mean()

    return play


def solve(env: str, score: float, every: int, steps: int) -> Any:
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

    to_score = importlib.import_module("worker").to_score
    return to_score(init, advance, mean_return, updates * size, score, steps)


def count(settings: dict[str, Any], seeds: int) -> Any:
    """Counts the launches of one update."""
    import jax

    agent, keys = _cartpole(settings, 1), jax.random.split(jax.random.PRNGKey(0), seeds)
    each: Any = jax.vmap if seeds > 1 else lambda function: function
    state = jax.eval_shape(each(agent.init_state), keys if seeds > 1 else keys[0])

    def play(timer: Any, seed: int) -> tuple[float, float]:
        with timer:
            measure = importlib.import_module("kernels").measure
            timer.notes = measure(each(agent.train_iteration), state)
        return 1, 0

    return play


def _cartpole(settings: dict[str, Any], steps: int) -> Any:
    import rejax

    return rejax.PPO.create(
        env="CartPole-v1",
        num_envs=settings["num_envs"],
        num_steps=settings["num_steps"],
        num_epochs=settings["epochs"],
        num_minibatches=settings["minibatches"],
        learning_rate=1e-3,
        max_grad_norm=0.5,
        agent_kwargs={
            "activation": "tanh",
            "hidden_layer_sizes": tuple(settings["network.encoder.hidden"]),
        },
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    )
