"""Where pandas picks elements by label, and the labels of what is picked or moved."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.trace.origins import Form, Use
from weavepy.compiler.trace.selection import Selection
from weavepy.interop import pandas_axes as labels
from weavepy.interop.pandas_axes import Axis, ask
from weavepy.interop.pandas_origins import (
    Labelled,
    labelled,
    pair,
    rule,
    traced,
)

_BY_POSITION = "Write np.asarray(x)[...] to go by position, or look labels up outside"
_MASK = "mask"  # The tracer itself refuses to combine selections made with different masks.


@rule("__getitem__", "__setitem__")
def _index(own: Labelled, use: Use) -> None:
    key, rows = use.args[1], own.axes[0]
    if isinstance(key, tuple) and len(key) == 1 and len(own.axes) == 1:
        (key,) = key
    if key is ... and len(own.axes) == 1:
        use.gives(own)
    elif isinstance(key, slice):
        bounds = (None if x is None else operator.index(x) for x in (key.start, key.stop, key.step))
        use.gives(Labelled(rows and rows.sliced(slice(*bounds)), *own.axes[1:]))
    elif isinstance(key, tuple) or key is None or key is ...:
        parts = key if isinstance(key, tuple) else ()
        if use.name == "__setitem__" and all(isinstance(x, int | np.integer) for x in parts):
            use.differs(
                "assigning to this key adds it as a label",
                "it changes the elements that are there",
                "Assign to an array: np.array(x)",
            )
    elif traced(key).dtype == bool:
        _mask(own, use, key)
    elif len(own.axes) == 2:
        _column(own, use, key)
    elif rows is not None:
        _label(rows, use, key)


def _mask(own: Labelled, use: Use, key: Any) -> None:
    mask, is_write = labelled(key), use.name == "__setitem__"
    for axes in zip(own.axes, mask.axes if mask else (), strict=False):
        pair(use, *axes, labels.are_reordered)
    if np.ndim(key) == 2 and not is_write:
        use.differs(
            "a DataFrame under a 2-D mask keeps its shape",
            "the elements that are picked make one 1-D array",
            "Write np.where(mask, x, np.nan), or np.asarray(x)[np.asarray(mask)]",
        )
        return
    rows = own.axes[0] and own.axes[0].picked_by(_MASK)
    use.gives(Labelled(rows, *own.axes[1:]))
    if is_write and (value := labelled(use.args[2])) and len(value.axes) == len(own.axes):
        pair(use, rows, value.axes[0])


def _known_ints(key: Any) -> tuple[int, ...] | None:
    """None if they depend on the call's data."""
    key = traced(key)
    if type(key) is Selection or not trace.is_constant(key.node):
        return None
    return tuple(trace.concrete(key.node, "An index").ravel().tolist())


def _column(own: Labelled, use: Use, key: Any) -> None:
    keys, columns = _known_ints(key), own.axes[1]
    test: Any = labels.holds_ints if keys is None else functools.partial(labels.finds_all, keys)
    use.differs(
        "an int picks the column of a DataFrame that has this label",
        "it picks the row at this position",
        _BY_POSITION,
        when=ask(test, columns) if columns and use.name != "__setitem__" else None,
    )


def _label(rows: Axis, use: Use, key: Any) -> None:
    keys = _known_ints(key)
    test: Callable[[Any], bool]
    if rows.keys and (keys, rows.keys) != ((0,), (_MASK,)):
        test = labels.holds_ints
    elif keys is None or rows.keys:
        test = labels.are_not_positions
    elif use.name == "__setitem__" and np.ndim(key) == 0:
        test = functools.partial(_assigns_elsewhere, keys)
    else:
        test = functools.partial(labels.finds_elsewhere, keys)
    use.differs(
        "an int picks the element of a Series that has this label",
        "it picks the one at this position",
        _BY_POSITION,
        when=ask(test, rows),
    )
    if np.ndim(key) == 1:
        use.gives(Labelled(_taken(rows, key)))


def _assigns_elsewhere(keys: tuple[int, ...], index: Any) -> bool:
    """pandas adds a label that is missing."""
    return not labels.finds_all(keys, index) or labels.finds_elsewhere(keys, index)


def _taken(axis: Axis | None, key: Any) -> Axis | None:
    if axis is None:
        return None
    if (keys := _known_ints(key)) is not None:
        return axis.taken(keys)
    return axis.picked_by((key.values if type(key) is Selection else trace.lift(key)).node)


@rule("take")
def _take(own: Labelled, use: Use) -> None:
    key, axes = use.argument(1, "indices"), list(own.axes)
    axis = use.argument(2, "axis")
    if axis is None and len(axes) == 2:
        if use.form is Form.METHOD and use.args[0].shape[1] != 1 and np.ndim(key) == 1:
            use.differs(
                "DataFrame.take picks rows", "it picks elements", "Write x.take(indices, axis=0)"
            )
    elif np.ndim(key) == 1:
        axes[axis or 0] = _taken(axes[axis or 0], key)
        use.gives(Labelled(*axes))


@rule("__iter__", "stack", "hstack", "vstack", "dstack", "column_stack")
@rule("sum", "min", "max", "any", "all", forms=[Form.PYTHON])
def _iterate(own: Labelled, use: Use) -> None:
    if len(own.axes) == 2:
        use.differs(
            "iterating over a DataFrame gives its column labels",
            "it gives its rows",
            "Iterate over np.asarray(x), or pass dict(x)",
        )


@rule("__contains__")
def _contains(own: Labelled, use: Use) -> None:
    use.differs(
        f"`in` looks among the labels of a {own.kind}",
        "it looks among the values",
        "Write `in np.asarray(x)`",
    )


@rule("transpose")
def _transpose(own: Labelled, use: Use) -> None:
    use.gives(Labelled(*own.axes[::-1]))


@rule("squeeze")
def _squeeze(own: Labelled, use: Use) -> None:
    if use.result.ndim:
        shape = use.args[0].shape
        kept = [x for x, n in zip(own.axes, shape, strict=True) if type(n) is not int or n != 1]
        use.gives(Labelled(*kept) if len(kept) == use.result.ndim else own)


@rule("flip")
def _flip(own: Labelled, use: Use) -> None:
    if len(own.axes) == 1:
        use.gives(Labelled(own.axes[0] and own.axes[0].sliced(slice(None, None, -1))))


@rule("repeat")
def _repeat(own: Labelled, use: Use) -> None:
    if len(own.axes) == 1:
        use.gives(Labelled(own.axes[0] and own.axes[0].picked_by(("repeat", use.result.size))))
