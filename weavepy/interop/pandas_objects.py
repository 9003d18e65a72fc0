"""pandas Series, DataFrames and Indexes. The function sees their values, as NumPy arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from weavepy.compiler.capture.adapters import Adapter, Slot, Wrapping
from weavepy.compiler.capture.arrays import native_array
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.graph import Node
from weavepy.compiler.trace.origins import Origin, origins
from weavepy.interop import pandas_indexing  # noqa: F401  Registers its rules.
from weavepy.interop.label_positions import Positions
from weavepy.interop.pandas_axes import Axis
from weavepy.interop.pandas_origins import Labelled
from weavepy.interop.pandas_reductions import Unlabelled

_AXES = ("index", "columns")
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
    # Where NumPy's array hides another dtype, it is one that no trace accepts.
    if type(value) is pd.Series and type(values := value.values) is np.ndarray:
        return values if values.dtype.isnative else native_array(values)
    if value.ndim == 1 and isinstance(value.dtype, np.dtype):
        return native_array(value.values)
    _require_plain(value, "the argument")
    return native_array(value.to_numpy())


def _origin(value: Any, place: Place) -> Origin:
    if not isinstance(value, pd.Series | pd.DataFrame):
        return Unlabelled(value)
    origins().objects[place.source] = value
    axes = []
    for at, (name, length) in enumerate(zip(_AXES, value.shape, strict=False)):
        # What `_require_aligned` sees to. A captured object may be compiled in, and escape it.
        peers = (at - value.ndim, length) if place.role is Role.ARGUMENT else None
        axes.append(Axis(place.label, (place.source, name), length, peers, range(length)))
    return Labelled(*axes)


def _labelling(result: Node, lenders: Sequence[Slot], slots: Sequence[Slot]) -> Wrapping | None:
    """Each axis gets the labels that its values had. None if some have left theirs behind."""
    others = [x for x in slots if x.adapter is _LABELLED and not any(x is y for y in lenders)]
    positions = Positions(result, {slot.node for slot in (*lenders, *others)})
    span = functools.cache(positions.span)
    choices, owners = [], []
    for axis, extent in enumerate(result.shape):
        own = [(slot, axis) for slot in lenders]
        rest = [(slot, at) for slot in (*lenders, *others) for at in range(slot.node.ndim)]
        choice, has_moved = None, False
        for number, (slot, at) in enumerate(own + rest):
            found = span(slot.node, at) if slot.node.size else None
            if found is None or not (number < len(own) or found.follows(axis)):
                continue
            if slot.node.shape[at] == extent and found.is_in_place(axis, extent):
                choice = slot, at
                break
            has_moved = True
        if choice is None and has_moved:
            return None
        slot, at = choice or own[0]
        choices.append(_AXES[at])
        owners.append(slot.place.source)
    build: Callable[..., Any] = _as_frame if result.ndim == 2 else _as_series
    named = [slot.place.source for slot in lenders] if result.ndim == 1 else []
    return functools.partial(build, choices), [*owners, *named]


def _as_frame(axes: list[str], result: np.ndarray, first: Any, second: Any) -> Any:
    return pd.DataFrame(result, getattr(first, axes[0]), getattr(second, axes[1]), copy=False)


def _as_series(axes: list[str], result: np.ndarray, owner: Any, first: Any, *others: Any) -> Any:
    name = first.name if all(other.name == first.name for other in others) else None
    return pd.Series(result, getattr(owner, axes[0]), name=name, copy=False)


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


_UNLABELLED = Adapter(_values, read_only=_READ_ONLY, origin=_origin)
_LABELLED = _UNLABELLED._replace(wrap=_labelling, labelled=True, agree=_require_aligned)
