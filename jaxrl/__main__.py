"""The `jaxrl` command."""

from jaxrl.experiments.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
