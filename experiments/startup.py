"""What the command line sets up before JAX starts. Importing the library changes none of this."""

import os
from contextlib import suppress
from pathlib import Path

__all__: list[str] = []


def use_cache() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX was told of another."""
    import jax

    if jax.config.jax_compilation_cache_dir is None:
        with suppress(OSError, RuntimeError):  # a home that is absent or read-only gets no cache
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxrl")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
