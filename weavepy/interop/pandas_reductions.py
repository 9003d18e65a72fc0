"""Where pandas' reductions are not NumPy's: the default axis, `ddof`, and NaN."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from weavepy.compiler import trace
from weavepy.compiler.trace.origins import Form, Origin, Use, origins
from weavepy.interop.pandas_origins import (
    ALIASES,
    OPERATORS,
    Labelled,
    any_of,
    labelled,
    rule,
)

_REDUCTIONS = (
    *("sum", "prod", "mean", "std", "var", "min", "max"),
    *("argmin", "argmax", "any", "all", "cumsum", "cumprod"),
)
_ABSENT: Any = object()
# Before pandas 3, these took `axis=None` to mean the default, as the running totals still do.
_NONE_IS_ZERO = ("cumsum", "cumprod") + (
    ("sum", "prod", "std", "var") if int(pd.__version__.partition(".")[0]) < 3 else ()
)


class Unlabelled(Origin):
    """An Index or an extension array, which goes by position but may pass over NaN."""

    def __init__(self, value: Any) -> None:
        self.kind = type(value).__name__
        self._reductions = {name for name in _REDUCTIONS if hasattr(value, name)} - {"any", "all"}

    def follow(self, use: Use) -> None:
        name = ALIASES.get(use.name, use.name)
        if use.is_ufunc or name in OPERATORS or name == "__getitem__":
            plain = [x for x in use.results() if x.ndim != 1 or x.dtype == bool]
            if not plain and not any(map(labelled, use.operands)):
                use.gives(self)
        elif name in self._reductions and use.args and origins().of(use.args[0]) is self:
            _note_statistic(self.kind, name, use)


@rule(*_REDUCTIONS)
def _reduce(own: Labelled, use: Use) -> None:
    name, is_frame = ALIASES.get(use.name, use.name), len(own.axes) == 2
    axis = use.argument(1, "axis", _ABSENT if use.form is Form.METHOD else None)
    is_accepted = len(use.args) <= 2 and use.kwargs.keys() <= {"axis", "ddof"}
    lowest = -1 if name in ("argmin", "argmax") else 0
    if not is_accepted or axis not in (_ABSENT, None, *range(lowest, len(own.axes))):
        return  # pandas raises.
    if is_frame and name in ("argmin", "argmax"):
        return
    is_running = name in ("cumsum", "cumprod")
    if is_frame and (axis is _ABSENT or (axis is None and name in _NONE_IS_ZERO)):
        if use.args[0].shape[1] == 1:
            _note_statistic(own.kind, name, use)
            return
        ddof = ", ddof=1" if _has_other_ddof(name, use) else ""
        use.differs(
            f"DataFrame.{name} works on each column",
            "it works on all the elements together",
            f"Write x.{name}(axis=0{ddof}) for the columns, or np.asarray(x).{name}()",
        )
        return
    _note_statistic(own.kind, name, use)
    if is_running:
        use.gives(own)
    elif is_frame and axis is not None:
        use.gives(Labelled(own.axes[1 - axis]))


@rule("reduce", "accumulate", "ptp")
def _reduce_plainly(own: Labelled, use: Use) -> None:
    """By a ufunc, which gives NumPy's numbers."""
    axis = use.argument(1, "axis", None if use.name == "ptp" else 0)
    if use.name == "accumulate":
        use.gives(own)
    elif len(own.axes) == 2 and axis in (0, 1) and use.result.ndim == 1:
        use.gives(Labelled(own.axes[1 - axis]))


def _has_other_ddof(name: str, use: Use) -> bool:
    return name in ("std", "var") and use.form is Form.METHOD and "ddof" not in use.kwargs


def _note_statistic(kind: str, name: str, use: Use) -> None:
    if _has_other_ddof(name, use):
        use.differs(
            f"{kind}.{name} divides by n - 1",
            "it divides by n",
            f"Write {name}(ddof=1) or {name}(ddof=0)",
        )
    elif use.args[0].dtype.kind in "fc" and name != "all":
        skipping = "np.any(np.nan_to_num(x))" if name == "any" else f"np.nan{name}(x)"
        use.differs(
            f"{kind}.{name} skips NaN",
            "the NaN in this call counts",
            f"Write {skipping} to skip it, or np.asarray(x).{name}()",
            when=any_of(_spoiled(name, use)),
        )


def _spoiled(name: str, use: Use) -> Any:
    """Where a NaN has got into the result. Looking at the result spares a pass over the data."""
    values, result, axis = use.args[0], use.result, use.argument(1, "axis")
    if name == "any":
        return result != np.any((values != 0) & (values == values), axis)
    if name in ("argmin", "argmax"):
        return np.isnan(np.max(values))
    if name in ("cumsum", "cumprod") and type(result) is trace.Tracer:
        # pandas too gives NaN where the NaN is, so one in the last place changes nothing.
        return np.isnan(result.swapaxes(axis or 0, 0)[-2:-1])
    return np.isnan(result)
