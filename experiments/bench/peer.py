"""rejax's side of the benchmarks. It needs an older gymnax, so another Python runs it."""

from typing import Any

__all__: list[str] = []


def ppo(settings: dict[str, Any], steps: int, seeds: int) -> Any:
    """Trains on CartPole-v1. The result is the mean return with drawn actions."""
    import jax
    import rejax

    agent = rejax.PPO.create(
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
