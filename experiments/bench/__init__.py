"""`jaxrl bench`: each part beside its peer or a baseline, on the same work."""

from jaxrl.experiments.bench.suite import run

__all__ = ["run"]
