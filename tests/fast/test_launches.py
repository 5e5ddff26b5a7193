"""A GPU's time goes on launching kernels, so a change to the loop must not add any."""

import pytest

from jaxrl.experiments.bench.programs import PROGRAMS

pytest.importorskip("jax_plugins.xla_cuda12", reason="it needs XLA's GPU compiler, though no GPU")


@pytest.mark.slow
@pytest.mark.learns
def test_the_standard_workload_launches_no_more_kernels_than_it_did():
    found = PROGRAMS["standard"]()
    assert 1000 < found["launches"] <= 1390
    assert found["branches"] == 1
