"""What a command returns."""

import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class Result:
    """What a command found: its `summary.json`, its CSV files by stem, and any agent it used."""

    summary: dict[str, Any]
    tables: dict[str, "pd.DataFrame"] = dataclasses.field(default_factory=dict)
    agent: Any = None
    state: Any = None
    failure: str | None = None  # why it missed what was asked; the command line then exits 1
