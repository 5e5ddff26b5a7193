"""Every command's config. A field is a flag, and its docstring the flag's help."""

from jaxrl.experiments.registry import STUDY_OF

_CONFIGS = {kind.__name__: kind for kind in STUDY_OF}

__all__ = sorted(_CONFIGS)


def __getattr__(name: str) -> type:
    if name not in _CONFIGS:
        raise AttributeError(f"there is no config {name!r}; there are {', '.join(__all__)}")
    return _CONFIGS[name]
