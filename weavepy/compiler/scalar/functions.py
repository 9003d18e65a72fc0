"""The functions of Python, `math` and NumPy that a kernel can call, and the methods of arrays."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType
from weavepy.compiler.scalar import (
    arrays,
    calling_out,
    indexing,
    medians,
    numbers,
    reductions,
    sequences,
)
from weavepy.compiler.scalar.numbers import python_int
from weavepy.compiler.scalar.values import (
    NOTHING,
    Built,
    Character,
    Known,
    Lazy,
    Number,
    Unsupported,
    View,
    described,
    is_array,
)
from weavepy.compiler.scalar.words import Word
from weavepy.compiler.scalar.writer import Writer

Function = Callable[..., Any]
FUNCTIONS: dict[Any, Function] = {}
METHODS: dict[str, Function] = {}
_SCALAR_TYPES = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")


def implements(*originals: Any, method: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        METHODS.update(dict.fromkeys(method.split(), function))
        return function

    return register


def find(real: Any) -> Function | None:
    if isinstance(real, np.ufunc) and real is not np.matmul:
        is_numpys = getattr(np, real.__name__, None) is real
        return functools.partial(_operate, real) if is_numpys else None
    if isinstance(real, type) and real in _SCALAR_TYPES:
        return lambda w, x: numbers.fitted(w, as_number(x), np.dtype(real)).as_python(False)
    return FUNCTIONS.get(real) if isinstance(real, Hashable) else None


def _operate(ufunc: np.ufunc, w: Writer, *operands: Any) -> Any:
    return arrays.operate(w, ufunc, False, *operands)


def call(w: Writer, function: Function, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(function).bind(w, *args, **kwargs)
    except TypeError:
        raise Unsupported(f"it calls {name} with such arguments") from None

    def typed(*values: Any) -> Any:
        return function(
            w, *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
        )

    return w.each(typed, *args, *kwargs.values())


def as_number(value: Any) -> Number:
    if not isinstance(value, Number):
        raise Unsupported(f"it takes {described(value)} for a number")
    return value


def as_array(w: Writer, value: Any) -> View | Lazy:
    result: View | Lazy = arrays.as_operand(w, value)
    if not is_array(result):
        raise Unsupported("it takes a number for an array")
    return result


def option(w: Writer, value: Any) -> Any:
    """The Python value of an option."""
    if isinstance(value, Built) and value.maker is tuple:
        return tuple(option(w, item) for item in value.items)
    if isinstance(value, Known):
        return w.operands.pinned(value)
    if not isinstance(value, Number) or value.word.known is None:
        raise Unsupported("an axis or another option varies")
    return value.word.known


def dtype_option(w: Writer, value: Any, default: DType) -> DType:
    try:
        dtype: DType = default if value is NOTHING else np.dtype(option(w, value))
    except (TypeError, ValueError):
        raise Unsupported("a dtype is none") from None
    if dtype.type not in _SCALAR_TYPES or not dtype.isnative:
        raise Unsupported(f"it has an array of {dtype}")
    return dtype


def shape_of(value: Any) -> Built:
    return Built(tuple, [python_int(extent) for extent in getattr(value, "shape", ())])


# ---- Python ----

FUNCTIONS[range] = lambda w, first, second=None, step=None, /: sequences.make_range(
    w, *(x for x in (first, second, step) if x is not None)
)
FUNCTIONS[abs] = lambda w, x, /: arrays.operate(w, np.absolute, True, x)
FUNCTIONS[pow] = lambda w, x, y, /: arrays.operate(w, np.power, True, x, y)
FUNCTIONS[zip] = lambda w, first, *rest, strict=None: _zip(w, strict, first, *rest)
FUNCTIONS[bool] = lambda w, x, /: Number(BOOL, numbers.truth(w, as_number(x)), True)
FUNCTIONS[float] = lambda w, x, /: _float(w, x)


def _float(w: Writer, x: Any) -> Any:
    if sequences.is_text(x) and w.operands.pinned(x).lstrip("+-") in ("inf", "nan"):
        return w.literal(float(x.real))
    return numbers.converted(w, as_number(x), FLOAT64).as_python(True)


@implements(len)
def _len(w: Writer, x: Any, /) -> Number:
    if sequences.is_iterator(x):
        raise Unsupported(f"it takes the length of {described(x)}")
    return python_int(sequences.length(w, x))


def _zip(w: Writer, strict: Any, *items: Any) -> Built:
    if strict is not None and option(w, strict):
        for item in items[1:]:
            w.require(sequences.length(w, item).equals(sequences.length(w, items[0])))
    return Built(zip, items)


@implements(enumerate)
def _enumerate(w: Writer, iterable: Any, start: Any = None) -> Built:
    first = sequences.make_range(w, w.literal(0) if start is None else start).items[1]
    return Built(enumerate, [iterable, first])


@implements(reversed)
def _reversed(w: Writer, x: Any, /) -> Built:
    if not (is_array(x) or isinstance(x, Built)) or sequences.is_iterator(x):
        raise Unsupported(f"it reverses {described(x)}")
    return Built(reversed, [x])


@implements(divmod)
def _divmod(w: Writer, x: Any, y: Any, /) -> Built:
    return Built(
        tuple, [arrays.operate(w, op, True, x, y) for op in (np.floor_divide, np.remainder)]
    )


@implements(ord)
def _ord(w: Writer, x: Any, /) -> Any:
    if sequences.is_text(x) and len(w.operands.pinned(x)) == 1:
        return w.literal(ord(x.real))
    if not isinstance(x, Character):
        raise Unsupported(f"it takes `ord` of {described(x)}")
    return python_int(x.code)


@implements(complex)
def _make_complex(w: Writer, real: Any, imag: Any = None) -> Number:
    if imag is None:
        return numbers.converted(w, as_number(real), COMPLEX128).as_python(True)
    parts = (_float(w, as_number(x)).word.value for x in (real, imag))
    return numbers.wrapped(w, COMPLEX128, w.join(*parts), True)


def _to_int(rounding: np.ufunc | None, w: Writer, x: Any, /) -> Number:
    if as_number(x).dtype.kind == "f" and rounding is not None:
        x = numbers.operate(w, rounding, False, x)
    if x.dtype == BOOL and rounding is not None:
        raise Unsupported("it rounds a bool")
    return numbers.fitted(w, x, INT64).as_python(True)


for _real, _rounding in {
    int: None,
    round: np.rint,
    math.trunc: np.trunc,
    math.floor: np.floor,
    math.ceil: np.ceil,
}.items():
    FUNCTIONS[_real] = functools.partial(_to_int, _rounding)


def better(w: Writer, real: Any, best: Any, other: Any) -> Any:
    """One step of `min` or `max`, which keeps the winner's type."""
    comparison = np.greater if real is max else np.less
    wins: Word = numbers.operate(w, comparison, True, as_number(other), as_number(best)).word
    if best.key != other.key:
        return w.fork(wins, lambda: other, lambda: best)
    result = best.rebuilt([wins.pick(a, b) for a, b in zip(other.parts, best.parts, strict=True)])
    pick = max if real is max else min
    low, high = pick(best.word.low, other.word.low), pick(best.word.high, other.word.high)
    return (
        Number(INT64, result.word.within(low, high), result.is_python)
        if best.dtype == INT64
        else result
    )


def _math(name: str, count: int, w: Writer, *args: Any) -> Number:
    """Where the result is not finite, `math` may raise."""
    if len(args) != count:
        raise Unsupported(f"it calls math's `{name}` with such arguments")
    xs = [_float(w, as_number(x)).word.value for x in args]
    loop = (*[FLOAT64] * count, BOOL if name.startswith("is") else FLOAT64)
    result = numbers.wrapped(w, loop[-1], numbers.compute_one(w, name, xs, loop), True)
    if loop[-1] == FLOAT64 and name not in ("fabs", "copysign", "tanh", "arctan", "erf", "erfc"):
        w.require(numbers.is_finite(w, result))
    return result


_UNARY = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh erf erfc fabs degrees radians isnan isinf isfinite
"""
for _count, _names in ((1, _UNARY), (2, "arctan2 hypot copysign power fmod")):
    for _name in _names.split():
        _real = getattr(math, _name.replace("arc", "a").replace("power", "pow"))
        FUNCTIONS[_real] = functools.partial(_math, _name, _count)
FUNCTIONS[math.lgamma] = functools.partial(_math, "gammaln", 1)


# ---- Elementwise ----

FUNCTIONS[np.real] = lambda w, x, /: indexing.complex_part(w, arrays.as_operand(w, x), False)
FUNCTIONS[np.imag] = lambda w, x, /: indexing.complex_part(w, arrays.as_operand(w, x), True)


@implements(method="conjugate")
def _conjugate(w: Writer, x: Any, /) -> Any:
    is_itself = isinstance(x, View) and x.dtype.kind != "c"
    return x if is_itself else arrays.operate(w, np.conjugate, True, x)


@implements(method="conj")
def _conj(w: Writer, x: Any, /) -> Any:
    if isinstance(x, Number):  # Python's own numbers lack it.
        w.require(~x.is_python)
    return _conjugate(w, x)


@implements(np.where)
def _where(w: Writer, condition: Any, yes: Any, no: Any, /) -> Any:
    def choose(kinds: list[Any]) -> numbers.Loop:
        dtype = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds[1:]))
        return BOOL, dtype, dtype, dtype

    def make(operands: Any, loop: numbers.Loop) -> Lazy:
        return arrays.mapped(w, w.select, operands, loop, 1)

    operands = [arrays.as_operand(w, x) for x in (condition, yes, no)]
    if not any(map(is_array, operands)):
        raise Unsupported("it has an array of no axes")
    return arrays.with_loop(w, choose, make, *operands)


@implements(np.clip, method="clip")
def _clip(w: Writer, a: Any, low: Any, high: Any, /) -> Any:
    a = a.as_python(False) if isinstance(a, Number) else a
    for ufunc, bound in ((np.maximum, low), (np.minimum, high)):
        a = w.each(
            functools.partial(arrays.operate, w, ufunc, False), a, a if bound is NOTHING else bound
        )
    return a


@implements(np.diff)
def _diff(w: Writer, a: Any, /) -> Any:
    view = arrays.stored(w, a)
    if view.dtype == BOOL:
        raise Unsupported("it takes differences of bools")
    shape = (*view.shape[:-1], (view.shape[-1] - 1).at_least(0))
    later, earlier = (
        view.viewed(x, shape, view.strides) for x in (view.data.moved(view.strides[-1]), view.data)
    )
    return arrays.operate(w, np.subtract, False, later, earlier)


# ---- Reductions and products ----


def reduced(name: str, w: Writer, a: Any, /, axis: Any = NOTHING, *, keepdims: Any = None) -> Any:
    """`name` is that of a ufunc, or "mean"."""
    a, chosen = as_array(w, a), option(w, axis)
    rank = len(a.shape)
    listed = range(rank) if chosen is None else chosen if type(chosen) is tuple else [chosen]
    axes = sorted({at % rank for at in listed if at in range(-rank, rank)})
    if (
        len(axes) != len(listed)
        or not axes
        or (a.dtype.kind == "c" and name not in ("add", "mean"))
    ):
        raise Unsupported("it reduces along such axes, or complex numbers")
    dtype = (
        BOOL if "logical" in name else a.dtype if "imum" in name else reductions.sum_dtype(a.dtype)
    )
    if name == "mean":
        if a.dtype == np.float16:
            raise Unsupported("it takes a mean of float16")
        w.require((count := arrays.size_of(w, [a.shape[at] for at in axes])) > 0)
        total = reductions.reduce(w, "add", a, axes, dtype if dtype.kind in "fc" else FLOAT64)
        result = arrays.operate(w, np.divide, False, total, python_int(count))
    else:
        result = reductions.reduce(w, name, a, axes, dtype)
    if keepdims is not None and option(w, keepdims):
        result = arrays.stored(w, result)
        for at in axes:
            result = indexing.with_axis(w, result, at)
    return result


_COMBINERS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum", "mean": "mean"}
for _name, _combiner in {**_COMBINERS, "any": "logical_or", "all": "logical_and"}.items():
    FUNCTIONS[getattr(np, _name)] = METHODS[_name] = functools.partial(reduced, _combiner)
FUNCTIONS[np.amin], FUNCTIONS[np.amax] = METHODS["min"], METHODS["max"]
implements(np.argmin, method="argmin")(
    lambda w, a, /: reductions.best_position(w, as_array(w, a), False)
)
implements(np.argmax, method="argmax")(
    lambda w, a, /: reductions.best_position(w, as_array(w, a), True)
)
implements(np.cumsum, method="cumsum")(lambda w, a, /: reductions.running(w, "add", as_array(w, a)))
implements(np.dot, np.matmul, method="dot")(reductions.product)


@implements(np.var, method="var")
def _variance(w: Writer, a: Any, /) -> Any:
    view = arrays.stored(w, a)
    deviations = arrays.operate(w, np.subtract, False, view, reduced("mean", w, view))
    return reduced("mean", w, _squares(w, deviations))


@implements(np.std, method="std")
def _deviation(w: Writer, a: Any, /) -> Any:
    return arrays.operate(w, np.sqrt, False, _variance(w, a))


def _squares(w: Writer, a: Any) -> Any:
    return arrays.operate(w, np.square, False, arrays.operate(w, np.absolute, False, a))


@implements(np.linalg.norm)
def _norm(w: Writer, a: Any, /, *, axis: Any = NOTHING) -> Any:
    a = as_array(w, a)
    a = a if a.dtype.kind in "fc" else arrays.mapped(w, lambda x: x, [a], (FLOAT64, FLOAT64), 1)
    return arrays.operate(w, np.sqrt, False, reduced("add", w, _squares(w, a), axis))


def _outer(ufunc: np.ufunc, w: Writer, a: Any, b: Any, /) -> Any:
    left, right = arrays.stored(w, a), arrays.stored(w, b)
    if len(left.shape) != 1 or len(right.shape) != 1:
        raise Unsupported("it has an outer product of what are no vectors")
    return arrays.operate(w, ufunc, False, indexing.with_axis(w, left, 1), right)


FUNCTIONS[np.outer] = functools.partial(_outer, np.multiply)
for _ufunc in (np.add, np.subtract, np.multiply, np.minimum, np.maximum):
    FUNCTIONS[_ufunc.outer] = functools.partial(_outer, _ufunc)


@implements(np.inner)
def _inner(w: Writer, a: Any, b: Any, /) -> Any:
    return reductions.product(w, a, indexing.transposed(arrays.stored(w, b)))


@implements(np.count_nonzero)
def _count_nonzero(w: Writer, a: Any, /) -> Any:
    is_nonzero = arrays.mapped(w, lambda x: x, [as_array(w, a)], (BOOL, BOOL), 1)
    return reduced("add", w, is_nonzero).as_python(not isinstance(np.count_nonzero([]), np.generic))


@implements(np.cross)
def _cross(w: Writer, a: Any, b: Any, /) -> View:
    left, right = (sequences.unpacked(w, arrays.stored(w, x), 3) for x in (a, b))

    def term(i: int, j: int) -> Any:
        return arrays.operate(
            w, np.multiply, False, as_number(left[i % 3]), as_number(right[j % 3])
        )

    parts = [
        arrays.operate(w, np.subtract, False, term(i + 1, i + 2), term(i + 2, i + 1))
        for i in range(3)
    ]
    return arrays.stacked(w, Built(tuple, parts))


@implements(np.median)
def _median(w: Writer, a: Any, /, axis: Any = NOTHING) -> Any:
    return (
        medians.median(w, a)
        if axis is NOTHING
        else calling_out.call_out(w, np.median, [a], {"axis": axis})
    )


@implements(np.searchsorted, method="searchsorted")
def _search(w: Writer, a: Any, v: Any, /, side: Any = None) -> Number:
    view, wanted = arrays.stored(w, a), as_number(v)
    sides = {"left": False, "right": True}
    is_right = sides.get("left" if side is None else option(w, side))
    if len(view.shape) != 1 or is_right is None or "c" in (view.dtype.kind, wanted.dtype.kind):
        raise Unsupported("it calls `searchsorted` with such arguments")
    return reductions.place_among(w, view, wanted.as_python(False), is_right)
