import gc
import os
from pathlib import Path

import jax
import pytest

# XLA's older CPU emitters compile in less than half the time. They must be chosen before it starts.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters "
    "--xla_cpu_parallel_codegen_split_count=1",
)


@pytest.fixture(scope="session", autouse=True)
def compile_quickly(tmp_path_factory):
    """Compiling is most of the tests' time: do it plainly, and once for all their processes."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    options = {
        "jax_compilation_cache_dir": str(folder / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
        "jax_disable_most_optimizations": True,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="module", autouse=True)
def stay_small():
    """Drops a module's programs, and spares the collector from walking JAX's modules again."""
    gc.freeze()
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def optimized():
    """Compiles with optimizations, for the tests that train at length."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def shared():
    """The folder of the four papers' data, which is not ours to ship."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the recorded data is read from ../shared, which is absent")
    return folder


@pytest.fixture(scope="session")
def recorded(shared):
    """The authors' microgrid series and traces."""
    return shared / "data" / "microgrid"


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in a fresh folder, checks its exit code, and returns what it printed."""
    from jaxrl.experiments.cli import main

    def run(*arguments, code=0):
        words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed

    monkeypatch.chdir(tmp_path)
    return run
