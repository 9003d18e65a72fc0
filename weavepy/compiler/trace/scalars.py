"""NumPy's scalars that are computed from sizes alone, such as `np.sqrt(len(x))`.

With plain sizes NumPy itself computes them while tracing, and they add nothing to the graph. With
symbols they must come to the same bits and the same graph, so only exact arithmetic stays symbolic.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.symbolic import Symbol, exact, substituted, type_of, varies
from weavepy.compiler.trace.numbers import apply_exactly

_REDUCTIONS = {np.prod: np.multiply, np.sum: np.add, np.max: np.maximum, np.min: np.minimum}


def _operator(ufunc: np.ufunc, python: Callable[..., Any]) -> Any:
    def apply(*operands: Any) -> Any:
        others = [x for x in operands if not _is_number(x)]
        if any(hasattr(type(x), "__array_ufunc__") for x in others):
            return NotImplemented
        result = None if others else _fold(ufunc, operands)
        return python(*pinned(operands)) if result is None else result

    return apply, lambda self, other: apply(other, self)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.pinned(), *others)


class Scalar(Computed):
    """What traced code has in place of such a scalar."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type

    __add__, __radd__ = _operator(np.add, operator.add)
    __sub__, __rsub__ = _operator(np.subtract, operator.sub)
    __mul__, __rmul__ = _operator(np.multiply, operator.mul)
    __truediv__, __rtruediv__ = _operator(np.divide, operator.truediv)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide, operator.floordiv)
    __mod__, __rmod__ = _operator(np.remainder, operator.mod)
    __pow__, __rpow__ = _operator(np.power, operator.pow)
    __lt__, __gt__ = _operator(np.less, operator.lt)
    __le__, __ge__ = _operator(np.less_equal, operator.le)
    __eq__ = _operator(np.equal, operator.eq)[0]
    __ne__ = _operator(np.not_equal, operator.ne)[0]
    __neg__ = _operator(np.negative, operator.neg)[0]
    __abs__ = _operator(np.absolute, abs)[0]
    __int__, __float__, __index__ = _pinning(int), _pinning(float), _pinning(operator.index)
    __hash__, __round__ = _pinning(hash), _pinning(round)
    __repr__, __str__, __format__ = _pinning(repr), _pinning(str), _pinning(format)

    def __bool__(self) -> bool:
        return bool(self.number)

    def astype(self, dtype: Any) -> Any:
        return on_sizes(np.dtype(dtype).type, (self,), {})

    __array_ufunc__ = Symbol.__array_ufunc__


def is_size(value: Any) -> bool:
    return type(value) in (Symbol, Scalar)


def holds_sizes(value: Any) -> bool:
    found: list[Any] = []
    substituted(value, found.append, Scalar)
    return bool(found)


def _is_number(value: Any) -> bool:
    is_plain = type_of(value) in (bool, int, float) or issubclass(type(value), np.number | np.bool_)
    return is_plain or type(value) is Scalar


def pinned(value: Any) -> Any:
    """With real numbers for the symbols and scalars in nested containers."""
    return substituted(value, lambda x: x.pinned() if type(x) is Scalar else exact(x), Scalar)


def on_sizes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of NumPy's with symbols among its arguments, but no traced array."""
    result = None
    if function is np.broadcast_shapes and not kwargs:
        result = _common_shape(args)
    elif function in _REDUCTIONS and len(args) == 1 and not kwargs and type(args[0]) is tuple:
        if all(type_of(x) is int for x in args[0]):
            combine = functools.partial(on_sizes, _REDUCTIONS[function], kwargs={})
            first, *others = (on_sizes(np.int64, (x,), {}) for x in args[0])
            result = functools.reduce(lambda *pair: combine(pair), others, first)
    elif not kwargs and all(map(_is_number, args)):
        if isinstance(function, np.ufunc) and vars(np).get(function.__name__) == function:
            result = _fold(function, args) if len(args) == function.nin else None
        elif isinstance(function, type) and issubclass(function, np.number) and len(args) == 1:
            result = _scalar(_converted(args[0], np.dtype(function)), np.dtype(function))
    return function(*pinned(args), **pinned(kwargs)) if result is None else result


def _common_shape(shapes: tuple[Any, ...]) -> Any:
    if not all(type(x) is tuple and all(type_of(n) is int and n >= 0 for n in x) for x in shapes):
        return None
    try:
        return graph.build.common_shape(shapes)
    except ValueError:
        return None  # NumPy has the error.


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    return apply_exactly("cast", [value.item() if hasattr(value, "dtype") else value], dtype)


def _fold(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    """None if only NumPy can tell the result."""
    kinds = [
        getattr(x, "dtype", np.dtype(bool) if type(x) is bool else type_of(x)) for x in operands
    ]
    try:
        *inputs, output = ufunc.resolve_dtypes((*kinds, None))
    except (TypeError, ValueError):
        return None
    if any(dtype.kind not in "iuf" for dtype in inputs):
        return None
    numbers = [_converted(*pair) for pair in zip(operands, inputs, strict=True)]
    if ufunc in (np.floor, np.ceil, np.trunc) and not (numbers[0] is not None and numbers[0] > 0):
        return None  # It may be -0.0.
    return _scalar(apply_exactly(ufunc.__name__, numbers, output), output)


def _scalar(number: Any, dtype: np.dtype[Any]) -> Any:
    if number is None:
        return None
    return Scalar(number, dtype) if varies(number) else dtype.type(exact(number))


Symbol.call_numpy = staticmethod(on_sizes)
