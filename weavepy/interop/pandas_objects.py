"""pandas Series, DataFrames and Indexes. The function sees their values, as NumPy arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pandas as pd

from weavepy.interop.adapters import Adapter, native_array

_READ_ONLY = "pandas may share its values with other objects. Return the new values and assign them"


def adapter(value: Any, label: str) -> Adapter:
    _require_plain(value, f"`{label}`")
    if isinstance(value, pd.Series | pd.DataFrame):
        return _LABELLED
    return _UNLABELLED


def _require_plain(value: Any, what: str) -> None:
    dtypes = set(value.dtypes) if value.ndim == 2 else {value.dtype}
    for dtype in dtypes:
        plain = getattr(dtype, "numpy_dtype", None) if _wraps_numpy(value) else dtype
        if not isinstance(plain, np.dtype) or plain.kind not in "biuf":
            raise TypeError(
                f"{what} holds values of dtype {dtype}, which cannot be fused. Convert it first, "
                "and say what missing values become: .to_numpy(float, na_value=np.nan)."
            )


def _wraps_numpy(value: Any) -> bool:
    return type(value) is pd.arrays.NumpyExtensionArray


def _values(value: Any) -> np.ndarray:
    if value.ndim == 1 and isinstance(value.dtype, np.dtype):
        return native_array(value.values)
    _require_plain(value, "the argument")
    return native_array(value.to_numpy())


def _label(result: np.ndarray, *sources: Any) -> Any:
    first = sources[0]
    if result.ndim == 2:
        return pd.DataFrame(result, first.index, first.columns, copy=False)
    name = first.name if all(other.name == first.name for other in sources[1:]) else None
    return pd.Series(result, first.index, name=name, copy=False)


def _require_aligned(*values: Any) -> None:
    """pandas pairs values by label, and NumPy by position. Refuses where the two differ."""
    for axes in itertools.zip_longest(*(reversed(value.axes) for value in values)):
        by_length: dict[int, Any] = {}
        for axis in axes:
            if axis is not None and not by_length.setdefault(len(axis), axis).equals(axis):
                raise ValueError(
                    "the pandas arguments have different labels, and a fused function pairs "
                    "values by position. Align them first, or pass .to_numpy()."
                )


_UNLABELLED = Adapter(_values, read_only=_READ_ONLY)
_LABELLED = _UNLABELLED._replace(wrap=_label, labelled=True, agree=_require_aligned)
