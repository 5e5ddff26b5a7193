"""What environments were in the runs of formats 1 and 2, where their defaults have changed."""

from typing import Any

# By an environment's name or its suite's, in lower case: the settings that such a run had.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "microgrid": {"env.preset": "paper", "env.lookback": False},
    "gymnasium": {"env.trees": False},
    "brax": {"env.critic_only": []},
    "playground": {"env.critic_only": []},
    "atari": {"env.protocol": "suite"},
    "envpool": {"env.protocol": "suite"},
    "xminigrid": {"env.benchmark": "empty"},
}
_NEVER_READ = {"Acrobot-v1": "env.link_length_2", "Asterix-MinAtar": "env.shot_cool_down"}


def defaults(env: str) -> dict[str, Any]:
    return _DEFAULTS.get(env.lower().partition(":")[0], {})


def freed(env: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns stored settings, less those that did nothing or only followed from others."""
    found = {name: x for name, x in settings.items() if name != _NEVER_READ.get(env)}
    cart, pole, length = (found.get(f"env.{name}") for name in ("masscart", "masspole", "length"))
    if type(cart) is type(pole) is type(length) is float:  # CartPole's
        derived = {"env.total_mass": cart + pole, "env.polemass_length": pole * length}  # type: ignore[operator]
        found |= {name: None for name, x in derived.items() if found.get(name) == x}
    return found
