"""What every result has in common: warnings, and printing well in a terminal and a notebook."""

import html
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Subclasses use the same dataclass options and write `sentences`."""

    warnings: tuple[str, ...] = field(default=(), kw_only=True)

    def sentences(self) -> list[str]:
        """The findings in plain words, one line each."""
        raise NotImplementedError

    def lines(self) -> list[str]:
        """The findings, then the warnings."""
        return [*self.sentences(), *(f"Warning: {warning}" for warning in self.warnings)]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in self.lines())


def jsonable(value: Any) -> Any:
    """The value in plain JSON types. NaN and infinity become None, since JSON has neither.

    >>> jsonable({"losses": np.array([1.5, np.nan])})
    {'losses': [1.5, None]}
    """
    if type(value) in (int, str):  # most of what a table holds
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
