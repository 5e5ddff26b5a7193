"""Three ways to step Mario at random. The result is the mean x at the end of a round."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import wrappers
from jax import Array

from benchmarks.worker import Round, Timer
from jaxrl.envs.mario import Mario, console, observations

ENVS, STEPS, SKIP = 8, 80, 4
FRAMES = ENVS * STEPS * SKIP


def bare(threads: int) -> Round:
    """An emulator for each thread, with no reward and no observation."""
    consoles, buttons = [console.emulator("1-1") for _ in range(threads)], console.buttons("simple")

    def advance(nes: Any, actions: np.ndarray) -> None:
        for episode in actions:
            nes.reset()
            for action in episode:
                for _ in range(SKIP):
                    nes._frame_advance(buttons[action])
                if nes._is_dying:  # else it would time the screens after a death, not the game
                    nes.reset()

    def play(timer: Timer, seed: int) -> tuple[float, float]:
        with timer, ThreadPoolExecutor(threads) as pool:
            list(pool.map(advance, consoles, np.array_split(_actions(seed).T, threads)))
        return FRAMES, math.nan

    return play


def bridge(observation: Any, threads: int) -> Round:
    env = Mario(observation=observation, threads=threads)

    @jax.jit
    def steps(keys: Array, actions: Array) -> Any:
        def step(state: Array, action: Array) -> tuple[Array, Any]:
            obs, state, *_, info = jax.vmap(env.step)(keys, state, action)
            return state, (obs, info["x_pos"])

        return jax.lax.scan(step, jax.vmap(env.reset)(keys)[1], actions)[1]

    def play(timer: Timer, seed: int) -> tuple[float, float]:
        keys = jax.random.split(jax.random.key(seed), ENVS)
        with timer:
            _, x = jax.block_until_ready(steps(keys, _actions(seed)))
        return FRAMES, x[-1].mean()

    return play


def wrapped() -> Round:
    """The usual wrappers in `AsyncVectorEnv`, but with our resizing, as theirs needs OpenCV."""
    mode = gymnasium.vector.AutoresetMode.SAME_STEP
    vector = gymnasium.vector.AsyncVectorEnv([_stack] * ENVS, autoreset_mode=mode)

    def play(timer: Timer, seed: int) -> tuple[float, float]:
        with timer:
            vector.reset()
            for actions in _actions(seed):
                *_, terminated, _, info = vector.step(actions)
        timer.cpu_seconds = math.nan
        final = info.get("final_info", info)
        return FRAMES, np.where(terminated, final["x_pos"], info["x_pos"]).mean()

    return play


def _stack() -> gymnasium.Env:
    from gym_super_mario_bros.actions import SIMPLE_MOVEMENT
    from nes_py.wrappers import JoypadSpace

    env = JoypadSpace(gymnasium.make("SuperMarioBros-1-1-v0"), SIMPLE_MOVEMENT)
    env = wrappers.GrayscaleObservation(wrappers.MaxAndSkipObservation(env, SKIP))
    small = gymnasium.spaces.Box(0, 255, (observations.SIDE, observations.SIDE), np.uint8)
    return wrappers.FrameStackObservation(
        wrappers.TransformObservation(env, observations.shrink, small), 4
    )


def _actions(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(7, size=(STEPS, ENVS))
