"""Decides what a call of a NumPy function or an operator means during a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.loading import OnDemand
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import map_arrays
from weavepy.compiler.trace.borrowing import borrowed
from weavepy.compiler.trace.byte_order import is_swapped, with_byte_order
from weavepy.compiler.trace.context import active_trace, current_trace
from weavepy.compiler.trace.origins import leaves
from weavepy.compiler.trace.protocols import Forward, Traced
from weavepy.compiler.trace.python import is_python_function
from weavepy.compiler.trace.registry import CREATORS, IMPLEMENTATIONS
from weavepy.compiler.trace.scalars import is_size, on_sizes, pinned
from weavepy.compiler.trace.scipy import loaded, scipy_implementation
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.tracer import (
    Tracer,
    as_dtype,
    constant_array,
    converted,
    holds_arrays,
    lift,
)
from weavepy.compiler.trace.ufuncs import call_ufunc, is_elementwise
from weavepy.compiler.trace.weak import is_python_number, python_operator

if TYPE_CHECKING:
    from weavepy.compiler.trace import masked, ufunc_methods
else:
    masked = OnDemand("compiler.trace.masked")
    ufunc_methods = OnDemand("compiler.trace.ufunc_methods")

_SORTING = "Sort outside the fused function; min, max, argmin and argmax can be fused."
_SHAPE_VARIES = "The shape of its result depends on the data: call it outside the fused function."
_ADVICE = {
    **dict.fromkeys(("sort", "argsort", "partition", "argpartition", "lexsort"), _SORTING),
    **dict.fromkeys(("median", "percentile", "quantile", "nanmedian"), _SORTING),
    **dict.fromkeys(("unique", "trim_zeros", "setdiff1d"), _SHAPE_VARIES),
    "vectorize": "Write the function on whole arrays, with np.where for its branches.",
}
_FLOAT64_UNPACKS = np.lib.NumpyVersion(np.__version__) < "2.4.0"  # an array of one element
_DEFAULT_ADVICE = "Call it outside the fused function, and pass the result in."


def dispatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a NumPy function, ufunc, ufunc method or scalar type on values that may be traced."""
    values = list(leaves((args, kwargs)))
    if active_trace() is None and not any(isinstance(x, Traced) for x in values):
        return function(*args, **kwargs)
    current_trace()
    traced = _implementation(function)
    if traced is None or not (function in CREATORS or holds_arrays(values)):
        if any(map(is_size, values)) and not holds_arrays(values):
            return map_arrays(_trace_constant, on_sizes(function, args, kwargs))
        return _call_on_constants(function, *pinned((args, kwargs)))
    if "like" in kwargs:
        return dispatch(function, *args, **{k: x for k, x in kwargs.items() if k != "like"})
    if Selection in map(type, values):
        return masked.call_on_selections(function, traced, args, kwargs)
    result = traced(*args, **kwargs)
    has_swapped = any(map(is_swapped, values))
    return with_byte_order(result, function, args, kwargs) if has_swapped else result


def operate(ufunc: np.ufunc, *operands: Any, in_place: bool = False) -> Any:
    """A Python operator. The result may also be a selection, a pair or a Python number."""
    if all(type(x) is Tracer or type_of(x) in (bool, int, float, complex) for x in operands):
        if all(map(is_python_number, operands)):
            return python_operator(ufunc.__name__, operands)
        call: Any = call_ufunc if ufunc.signature is None else dispatch
    elif any(x is None or isinstance(x, str) for x in operands):
        if ufunc not in (np.equal, np.not_equal) or operands[0].scalar:
            return NotImplemented
        return dispatch(np.full_like, operands[0], ufunc is np.not_equal, bool)
    elif _opts_out(operands) or _repeats_sequence(ufunc, operands):
        return NotImplemented
    else:
        call = dispatch
    is_square = ufunc is np.power and type_of(operands[1]) is int and operands[1] == 2
    if is_square and not operands[0].scalar:
        # NumPy's own short cut, which shows in the dtype of bool ** 2.
        ufunc, operands = np.square, operands[:1]
    elif ufunc is np.power and (short_cut := _complex_short_cut(*operands)):
        ufunc, operands = short_cut, operands[:1]
    return call(ufunc, *operands, out=operands[0]) if in_place else call(ufunc, *operands)


Forward.dispatch, Forward.operate = dispatch, operate


def _complex_short_cut(base: Any, exponent: Any) -> np.ufunc | None:
    """NumPy's others, which show at infinities and on the branch cut."""
    if not issubclass(type(base), Traced) or base.scalar or not dtypes.is_complex(base.dtype):
        return None
    if type_of(exponent) is int and exponent == -1:
        return np.reciprocal
    return np.sqrt if type_of(exponent) is float and exponent == 0.5 else None


def _opts_out(operands: tuple[Any, ...]) -> bool:
    return any(getattr(type(x), "__array_ufunc__", True) is None for x in operands)


def _repeats_sequence(ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """As in `[0] * n`, which Python itself has to do."""
    has_scalar = any(type(x) is Tracer and x.scalar for x in operands)
    return ufunc is np.multiply and has_scalar and any(type(x) in (list, tuple) for x in operands)


def is_traced(function: Any) -> bool:
    """Whether a library's function takes traced values."""
    return is_python_function(function) or _implementation(function) is not None


def _implementation(function: Any) -> Callable[..., Any] | None:
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function]
    if isinstance(function, np.ufunc):
        return functools.partial(call_ufunc, function) if is_elementwise(function) else None
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and is_elementwise(owner):
        method = ufunc_methods.METHODS.get(function.__name__)
        return method and functools.partial(method, owner)
    if isinstance(function, type) and dtypes.is_scalar_type(function):
        return functools.partial(_convert_scalar, function)
    # Not registered, because NumPy imports that package only on demand, and it takes long.
    if function is loaded("numpy.polynomial.polynomial", "polyval"):
        return borrowed(function)
    return scipy_implementation(function)


def _convert_scalar(scalar_type: type, value: Any) -> Tracer:
    if isinstance(value, np.ndarray) and value.ndim:  # It is copied only to change its dtype.
        is_lone = _FLOAT64_UNPACKS and scalar_type is np.float64 and value.size == 1
        if is_lone and value.dtype.kind != "c":
            return _convert_scalar(scalar_type, value[(0,) * value.ndim])
        return lift(dispatch(np.asarray, value, scalar_type))
    node = converted(lift(value), as_dtype(scalar_type))
    return Tracer(node, scalar=not node.shape)


def _call_on_constants(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy itself can run whatever does not depend on the call's data."""
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    prefix = owner.__name__ if isinstance(owner, np.ufunc) else getattr(function, "__module__", "")
    if isinstance(function, np.ufunc) and not prefix:
        prefix = "scipy.special" if function is loaded("scipy.special", name) else ""
    what = f"{prefix}.{name}" if prefix else name

    def value_of(array: Any) -> Any:
        return lift(array).known_value(what, _ADVICE.get(name, _DEFAULT_ADVICE))

    options = {key: map_arrays(value_of, x) for key, x in kwargs.items()}
    return map_arrays(_trace_constant, function(*map_arrays(value_of, args), **options))


def _trace_constant(array: Any) -> Any:
    """Arrays that NumPy made become tracers, so that traced values can be written to them."""
    is_plain = type(array) is np.ndarray and dtypes.is_supported(array.dtype)
    return constant_array(array) if is_plain else array
