"""Calls of NumPy and SciPy from a kernel, for pure functions that do not fuse: solves, sorts."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import kinds, trust
from weavepy.compiler.capture.outputs import may_write
from weavepy.compiler.scalar import arrays, layout
from weavepy.compiler.scalar.layout import Kind
from weavepy.compiler.scalar.values import Built, Known, Number, Unsupported, View, is_array
from weavepy.compiler.scalar.words import LONGEST, Word
from weavepy.compiler.scalar.writer import Writer

_SAMPLE_EXTENT, _MOST_ARGUMENTS = 4, 6
_COST = 4  # of an element, for the copies there and back


def is_callable(function: Any) -> bool:
    """The planner does better with what it can trace."""
    package = str(getattr(function, "__module__", None) or "numpy").partition(".")[0]
    is_function = callable(function) and not isinstance(function, type)
    if not is_function or package not in ("numpy", "scipy") or not kinds.is_library(function):
        return False
    return trust.judge(function) is trust.Verdict.PURE and not trace.is_traced(function)


def call_out(w: Writer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A trial on made-up values tells the result's type. The kernel exits if it gets another."""
    name = getattr(function, "__name__", "a function")
    if may_write(function, len(args), kwargs) or len(args) > _MOST_ARGUMENTS:
        raise Unsupported(f"it calls `{name}` with such arguments")
    if kwargs:
        function = functools.partial(
            function, **{k: _sample(w, x, True) for k, x in kwargs.items()}
        )
    values = [w.held(x) for x in args]
    samples = [_sample(w, value) for value in values]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*samples)
    except Exception:
        raise Unsupported(f"it calls `{name}`") from None
    expected = layout.Code.of(w.operands.code_of(result))
    if expected.kind not in (Kind.SCALAR, Kind.ARRAY) or any(
        np.shares_memory(result, x) for x in samples if type(x) is np.ndarray
    ):
        raise Unsupported(f"it calls `{name}`, which gives no new array")
    for view in filter(is_array, values):
        w.reads += 1
        arrays.note_work(w, view.shape, _COST)
    w.note_python(name)
    code = w.call_python(Known(function), values, copies=True)
    if expected.kind is Kind.SCALAR:
        w.require(code.equals(layout.scalar_code(expected.dtype)))
        return w.read_number(w.answer, expected.dtype, False)
    rank, mask = len(expected.extents), layout.TYPE_AND_RANK
    w.require(Word(w, w.binary("and", code.value, mask)).equals(w.operands.code_of(result) & mask))
    data, *sizes = (
        Word(w, w.load(w.offset(w.answer, 8 * at), "i64" if at else "ptr"))
        for at in range(2 + 2 * rank)
    )
    shape = [extent.within(0, LONGEST) for extent in sizes[1 : 1 + rank]]
    theirs = View(expected.dtype, data, data, w.of(False), w.of(0), shape, sizes[1 + rank :])
    return arrays.copied(w, theirs)


def _sample(w: Writer, value: Any, fixed: bool = False) -> Any:
    match value:
        case Known():
            return w.operands.pinned(value)
        case Built() if value.maker in (tuple, list):
            return value.maker(_sample(w, item, fixed) for item in value.items)
        case Number() if value.word.known is not None or not fixed:
            sample = value.dtype.type(1 if value.word.known is None else value.word.known)
            return sample.item() if value.is_python.high else sample
        case View() if not fixed:
            shape = [_SAMPLE_EXTENT if x.known is None else x.known for x in value.shape]
            diagonal = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else np.arange(shape[0])
            return (np.ones(shape) + diagonal).astype(value.dtype)
    raise Unsupported("an option of a library's function varies")
