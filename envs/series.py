"""The microgrid's hourly series: read from a file, or synthetic."""

from jaxrl.envs.files.series import Series, read_series, synthetic_series

__all__ = ["Series", "read_series", "synthetic_series"]
