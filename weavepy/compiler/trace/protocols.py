"""The operators, methods and NumPy protocols of traced values. They all forward to functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler.trace.context import current_trace
from weavepy.compiler.trace.origins import Form, observe, observed_class
from weavepy.compiler.trace.registry import IMPLEMENTATIONS

Binary = Callable[[Any, Any], Any]


class Forward:
    """`dispatching` sets these, since the functions that it picks from are built on tracers."""

    dispatch: Callable[..., Any]
    operate: Callable[..., Any]


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: Forward.operate(ufunc, self)


def _binary(ufunc: np.ufunc) -> Binary:
    return lambda self, other: Forward.operate(ufunc, self, other)


def _arithmetic(ufunc: np.ufunc) -> tuple[Binary, Binary, Binary]:
    """The plain, the reflected and the in-place operator."""
    return (
        _binary(ufunc),
        lambda self, other: Forward.operate(ufunc, other, self),
        lambda self, other: Forward.operate(ufunc, self, other, in_place=not self.scalar),
    )


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return Forward.dispatch(function, self, *args, **kwargs)

    return method


def _attribute(function: Callable[..., Any]) -> Any:
    return property(_method(function))


def _part(function: Callable[..., Any]) -> Any:
    def assign(self: Any, value: Any) -> None:
        if function is np.imag and self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        Forward.dispatch(function, self)[...] = value

    return property(_method(function), assign)


@observed_class
class Traced:
    """What `Tracer` and `Selection` have in common."""

    __slots__ = ()
    __array_priority__ = 1000.0

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        result = Forward.dispatch(function, *inputs, **kwargs)
        return observe(Form.NUMPY, function, inputs, kwargs, result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = Forward.dispatch(function, *args, **kwargs)
        return observe(Form.NUMPY, function, args, kwargs, result)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return current_trace().namespace

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = _arithmetic(np.divmod)[:2]
    __lt__ = _binary(np.less)
    __le__ = _binary(np.less_equal)
    __gt__ = _binary(np.greater)
    __ge__ = _binary(np.greater_equal)
    __eq__ = _binary(np.equal)
    __ne__ = _binary(np.not_equal)
    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    def __getitem__(self, key: Any) -> Any:
        return IMPLEMENTATIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        IMPLEMENTATIONS[operator.setitem](self, key, value)

    T = _attribute(np.transpose)
    mT = _attribute(np.matrix_transpose)
    real = _part(np.real)
    imag = _part(np.imag)

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    astype = _method(np.ndarray.astype)
    choose = _method(np.choose)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    flatten = _method(np.ndarray.flatten)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    put = _method(np.put)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)
    view = _method(np.ndarray.view)
    copy = _method(np.ndarray.copy)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        return Forward.dispatch(np.clip, self, min, max, out=out, **kwargs)

    def compress(self, condition: Any, axis: Any = None) -> Any:
        return Forward.dispatch(np.compress, condition, self, axis)

    def conjugate(self: Any) -> Any:
        if self.dtype.kind != "c":
            return Forward.dispatch(np.real, self)
        return Forward.operate(np.conjugate, self)

    conj = conjugate

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, shape: Any, *more: Any, **kwargs: Any) -> Any:
        return Forward.dispatch(np.reshape, self, (shape, *more) if more else shape, **kwargs)

    def transpose(self, axes: Any = None, *more: Any) -> Any:
        return Forward.dispatch(np.transpose, self, (axes, *more) if more else axes)
