"""Which arrays NumPy would hold with their bytes swapped.

Nodes hold values, always in the machine's byte order. A tracer only notes that its array is
`swapped`, for the things that can tell: `dtype`, `view`, and the dtype of a result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler.trace.arguments import map_arrays, model_of
from weavepy.compiler.trace.tracer import Tracer


def is_swapped(value: Any) -> bool:
    """Whether an argument is an array or a dtype of the other byte order."""
    if type(value) is Tracer:
        return value.swapped
    if type(value) is str:
        return value.startswith(">")
    dtype = value.dtype if type(value) is np.ndarray else value
    return isinstance(dtype, np.dtype) and not dtype.isnative


def with_byte_order(
    result: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Gives `result` the byte order that NumPy's function gives for arguments like these."""
    # A ufunc's results are native, and a function of the user's must not run twice.
    calls_back = function in (np.apply_along_axis, np.fromfunction, np.piecewise)
    if isinstance(function, np.ufunc) or calls_back:
        return result
    try:
        with np.errstate(all="ignore"):
            model = function(*map(_model, args), **{name: _model(x) for name, x in kwargs.items()})
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return result  # It computes or writes, and zeros will not do. Only copies keep the order.
    return _following(result, model, (*args, *kwargs.values()))


def _model(value: Any) -> Any:
    return map_arrays(lambda x: model_of(x) if type(x) is Tracer else x, value)


def _following(result: Any, model: Any, operands: tuple[Any, ...]) -> Any:
    if type(result) in (list, tuple) and len(result) == len(model):
        return type(result)(_following(*pair, operands) for pair in zip(result, model, strict=True))
    if type(result) is not Tracer or type(model) is not np.ndarray:
        return result
    swapped = not model.dtype.isnative
    if swapped != result.swapped and any(result is operand for operand in operands):
        result = result.copy("K")  # As from np.asarray(a, dtype), where only the order changes.
    result.swapped = swapped
    return result
