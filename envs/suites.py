"""The suites whose environments are named `SUITE:NAME`, and what each needs installed."""

import dataclasses
import io
import pkgutil
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import find_spec

from jaxrl.errors import InputError, nearest, unknown


@dataclasses.dataclass(frozen=True)
class Suite:
    """`module` has a function with the suite's name, which makes one, and `NAME_names`."""

    name: str  # and that of its extra
    package: str
    module: str

    def names(self) -> list[str]:
        advice = f'{self.name}:NAME needs its extra: pip install "PATH/jaxrl[{self.name}]"'
        if find_spec(self.package) is None:
            raise InputError(advice)
        try:
            with redirect_stdout(io.StringIO()):  # some say on import what else they could use
                return self._function("_names")()
        except (AttributeError, ImportError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.package} fails on import ({cause}); {advice}") from error

    def factory(self, name: str) -> tuple[Callable, str]:
        """Returns the function that makes an environment, and its name as the suite spells it."""
        if self.name != "gymnasium":  # which has its own messages, and can import a module
            known = {_plain(x): x for x in self.names()}
            if _plain(name) not in known:
                raise InputError(
                    f"{self.name} has no {name!r}; the nearest is "
                    f"{nearest(name, known.values())!r}. `jaxrl envs {self.name}` lists them"
                )
            name = known[_plain(name)]
        return self._function(""), name

    def _function(self, suffix: str) -> Callable:
        return pkgutil.resolve_name(f"jaxrl.envs.{self.module}:{self.name}{suffix}")


SUITES = {
    name: Suite(name, package, module)
    for name, package, module in [
        ("gymnasium", "gymnasium", "host.named"),
        ("atari", "ale_py", "host.named"),
        ("envpool", "envpool", "host.named"),
        ("brax", "brax", "adapters.physics"),
        ("craftax", "craftax", "adapters.five_values"),
        ("jaxmarl", "jaxmarl", "adapters.teams"),
        ("jumanji", "jumanji", "adapters.puzzles"),
        ("navix", "navix", "adapters.grids"),
        ("playground", "mujoco_playground", "adapters.physics"),
        ("xminigrid", "xminigrid", "adapters.grids"),
    ]
}


def named(name: str) -> Suite:
    if name.lower() not in SUITES:
        raise unknown("suite", name, SUITES)
    return SUITES[name.lower()]


def _plain(name: str) -> str:
    return name.lower().replace("_", "")
