"""`python -m benchmarks NAME`."""

import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import tyro

from benchmarks import suite
from benchmarks.config import Benchmarks
from jaxrl.errors import InputError
from jaxrl.experiments.cli import report


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a contender failed or the results disagree, or 2 for bad input."""
    try:
        flags = (tyro.conf.FlagCreatePairsOff,)
        config = tyro.cli(Benchmarks, args=arguments, prog="python -m benchmarks", config=flags)
        new_folder = Path("runs", time.strftime(f"benchmarks-{config.name}-%Y%m%d-%H%M%S"))
        config = dataclasses.replace(config, out=config.out or new_folder)
        result = suite.run(config)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    report.show(result.summary | {"folder": config.out})
    if result.failure:
        print(f"error: {result.failure}", file=sys.stderr)
    return 1 if result.failure else 0


if __name__ == "__main__":
    raise SystemExit(main())
