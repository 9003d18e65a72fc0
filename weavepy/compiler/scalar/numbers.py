"""Arithmetic on numbers and on lanes of elements, by Python's rules and by NumPy's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, part_dtype, python_type
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.ops import lower, register_type, table_for
from weavepy.compiler.ops.vector import Vector
from weavepy.compiler.scalar.values import Number, Unsupported
from weavepy.compiler.scalar.words import HIGHEST, LOWEST, Word
from weavepy.compiler.scalar.writer import Writer

Loop = tuple[DType, ...]  # the dtypes of a ufunc's operands, and then that of its result

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_SHORT_POWERS = range(1, 6)  # Multiplied out, they are within 4 ULP.
_EXACT_INTS = 2**53
_OPCODES = {"add": "add", "subtract": "sub", "multiply": "mul"}
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_OTHER_BITS = ("invert", "left_shift", "right_shift")
# One number at a time, the C library is quicker than our vector code, and has Python's very bits.
_LIBM = {
    **{
        x: x
        for x in [
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "cbrt",
            "hypot",
            "erf",
            "erfc",
        ]
    },
    **{x: x for x in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"arc{x}": f"a{x}" for x in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]},
    "power": "pow",
}


# ---- Lanes ----


def cast(w: Writer, value: Value, source: DType, target: DType) -> Value:
    if source.kind == "c" and target.kind not in "cb":
        raise Unsupported("a complex number is made real")
    return value if source == target else lower(w, "cast", [value], [source], target)


def compute(w: Writer, name: str, operands: Sequence[Value], loop: Loop) -> Value:
    """One ufunc, on operands in the dtypes of its loop."""
    if name not in table_for(loop[0], loop[-1]):
        raise Unsupported(f"it takes `{name}` of {loop[0]}")
    return lower(w, name, operands, loop[:-1], loop[-1])


def compute_one(w: Writer, name: str, operands: Sequence[Value], loop: Loop) -> Value:
    """The same for single numbers, as Python does it."""
    if name == "power" and loop[0] == FLOAT64 and (n := w.known(operands[1])) in _SHORT_POWERS:
        return _power(w, operands[0], int(n or 0))
    if name in _LIBM and loop[0] == FLOAT64:
        return w.libm(_LIBM[name], *operands)
    if name == "absolute" and loop[0] == COMPLEX128:
        return w.libm("hypot", *w.parts(operands[0]))
    if name in ("multiply", "square") and loop[0].kind == "c":
        parts = (*w.parts(operands[0]), *w.parts(operands[-1]))
        a, b, c, d = (Vector(w, part, part_dtype(loop[0])) for part in parts)
        return w.join((a * c - b * d).value, (a * d + b * c).value)
    return compute(w, name, operands, loop)


def _power(w: Writer, x: Value, n: int) -> Value:
    if n == 1:
        return x
    square = w.binary("fmul", half := _power(w, x, n // 2), half)
    return w.binary("fmul", square, x) if n % 2 else square


# ---- Conversions ----


def wrapped(w: Writer, dtype: DType, value: Value, is_python: Word | bool = False) -> Number:
    return Number(dtype, Word(w, value), is_python)


def converted(w: Writer, number: Number, dtype: DType) -> Number:
    """As `astype` does it."""
    own, word = number.dtype, number.word
    if own == dtype:
        return number
    known = word.known if own.kind in "bi" else w.known(word.value) if own == FLOAT64 else None
    if known is not None and dtype == FLOAT64:  # Some ops have forms for constants.
        return wrapped(w, dtype, w.constant(known, "double"))
    if known is not None and own.kind in "bi" and dtype.kind in "iu":
        is_wide = dtype == INT64
        first = w.of(int(known)) if is_wide else Word(w, w.constant(known, register_type(dtype)))
        return Number(dtype, first, False)
    result = wrapped(w, dtype, cast(w, word.value, own, dtype))
    if dtype == INT64 and own.kind in "biu" and own.itemsize < 8:
        low, high = (0, 1) if own.kind == "b" else (np.iinfo(own).min, np.iinfo(own).max)
        return Number(dtype, result.word.within(low, high), False)
    return result


def fitted(w: Writer, number: Number, dtype: DType) -> Number:
    """The same, but it exits unless an integer type can hold the value."""
    if dtype.kind in "iu" and number.dtype != dtype and number.dtype.kind != "b":
        limits = np.iinfo(dtype)
        if number.dtype.kind in "fc":
            x = Vector(w, converted(w, number, FLOAT64).word.value, FLOAT64)
            w.require(Word(w, ((x > limits.min - 1.0) & (x < limits.max + 1.0)).value))
        else:
            wide = integer(w, number)
            w.require((wide >= limits.min) & (wide <= min(limits.max, HIGHEST)))
    return converted(w, number, dtype)


def integer(w: Writer, value: Any) -> Word:
    """What `operator.index` gives."""

    def one(number: Any) -> Word:
        if isinstance(number, Number) and number.dtype.kind == "f":
            w.leave()
        if not isinstance(number, Number) or number.dtype.kind not in "iu":
            raise Unsupported("an index or a count is no integer")
        word = converted(w, number, INT64).word
        if number.dtype.kind == "u":
            w.require(word >= 0)
        return word

    result: Word = w.apply(one, value)
    return result


def python_int(word: Word) -> Number:
    return Number(INT64, word, True)


def truth(w: Writer, number: Number) -> Word:
    if number.word.value.type == "i64":
        return ~number.word.equals(0)
    return converted(w, number, BOOL).word


def is_finite(w: Writer, number: Number) -> Word:
    return Word(w, compute(w, "isfinite", [number.word.value], (number.dtype, BOOL)))


# ---- Which loop ----


def weak_type(number: Number) -> Any:
    """What stands for a Python number when NumPy chooses a loop."""
    kind = number.dtype.kind
    return number.dtype if kind == "b" else complex if kind == "c" else python_type(number.dtype)


def numpy_loop(ufunc: np.ufunc, kinds: Sequence[Any]) -> Loop:
    if ufunc.nout != 1 or ufunc.signature or ufunc.nin != len(kinds):
        raise Unsupported(f"it calls `{ufunc.__name__}`")
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    elif ufunc.__name__ in COMPARISONS and any(kind is int for kind in kinds):
        (other,) = (kind for kind in kinds if kind is not int)  # The int need not fit in its type.
        kinds = [INT64 if kind is int and np.dtype(other).kind in "iu" else kind for kind in kinds]
    try:
        loop: Loop = ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        raise Unsupported(f"`{ufunc.__name__}` has no loop for its operands") from None
    return loop


def _python_loop(name: str, operands: Sequence[Number]) -> Loop:
    kinds = {number.dtype.kind for number in operands}
    is_inverse = name == "power" and operands[1].word.high < 0
    dtype: DType = COMPLEX128 if "c" in kinds else INT64
    if "c" not in kinds and ("f" in kinds or name == "divide" or is_inverse):
        dtype = FLOAT64
    dtype = BOOL if kinds == {"b"} and name in _BITWISE else dtype
    result = BOOL if name in COMPARISONS else part_dtype(dtype) if name == "absolute" else dtype
    return (*[dtype] * len(operands), result)


def readings(numbers: Sequence[Number]) -> list[tuple[bool, ...]]:
    """Each way in which they may be Python's and NumPy's."""
    flags = (x.is_python for x in numbers)
    return list(itertools.product(*({bool(x.low), bool(x.high)} for x in flags)))


def either_way(w: Writer, function: Any, operands: Sequence[Any]) -> Any:
    """Branches on whether one of the numbers is Python's."""
    at, x = next(
        p for p in enumerate(operands) if isinstance(p[1], Number) and p[1].is_python.known is None
    )
    return w.fork(
        x.is_python,
        lambda: function(*operands[:at], x.as_python(True), *operands[at + 1 :]),
        lambda: function(*operands[:at], x.as_python(False), *operands[at + 1 :]),
    )


def for_loop(w: Writer, number: Number, dtype: DType) -> Number:
    """An int of Python's must fit."""
    return (fitted if number.is_python.high and number.dtype == INT64 else converted)(
        w, number, dtype
    )


# ---- Numbers ----


def operate(w: Writer, ufunc: np.ufunc, is_operator: bool, *operands: Number) -> Any:
    name, loops = ufunc.__name__, set()
    if name in (*_BITWISE, *_OTHER_BITS) and any(x.dtype.kind in "fc" for x in operands):
        w.leave()
    # `complex` takes a float64 for a float, and so never asks NumPy.
    absorbs = [x.dtype for x in operands] == [COMPLEX128, FLOAT64] and is_operator
    for reading in readings(operands):
        if is_operator and (all(reading) or (absorbs and reading[0])):
            loops.add(_python_loop(name, operands))
        else:
            pairs = zip(operands, reading, strict=True)
            loops.add(numpy_loop(ufunc, [weak_type(x) if weak else x.dtype for x, weak in pairs]))
    if len(loops) > 1:
        return either_way(w, functools.partial(operate, w, ufunc, is_operator), operands)
    loop, flags = loops.pop(), [x.is_python for x in operands[: 1 if absorbs else None]]
    is_python = functools.reduce(Word.__and__, flags, w.of(is_operator))
    if loop[0] == FLOAT64 and (name in COMPARISONS or name == "divide"):
        for word in (x.word for x in operands if x.dtype == INT64):  # Python does not round these.
            w.require(~is_python | ((word <= _EXACT_INTS) & (word >= -_EXACT_INTS)))
    xs = [for_loop(w, x, dtype) for x, dtype in zip(operands, loop, strict=False)]
    if name in ("divide", "floor_divide", "remainder") and is_python.high:
        w.require(~is_python | truth(w, xs[1]))
    if name == "power" and loop[0].kind == "i":
        w.require(integer(w, xs[1]) >= 0)
    if all(dtype == INT64 for dtype in loop[:-1]):
        folded = _on_ints(w, name, is_python, *(x.word for x in xs))
        if folded is not None:
            return Number(loop[-1], folded, is_python)
    op = name
    if name == "power" and loop[0].kind == "c" and operands[1].word.known == 2:
        op, xs, loop = "square", xs[:1], loop[1:]
    result = wrapped(w, loop[-1], compute_one(w, op, [x.word.value for x in xs], loop), is_python)
    if (
        is_python.high
        and loop[0].kind in "fc"
        and (name == "power" or name + loop[0].kind == "absolutec")
    ):
        w.require(~is_python | is_finite(w, result))  # Python raises, or turns complex.
    return result


def _on_ints(w: Writer, name: str, is_python: Word, a: Word, b: Any = None) -> Word | None:
    """With the checks that keep Python's ints within 64 bits. None leaves the rest to the op."""
    match name:
        case "add" | "subtract" | "multiply":
            return _checked(w, _OPCODES[name], is_python, a, b)
        case "negative":
            return _checked(w, "sub", is_python, w.of(0), a)
        case "absolute":
            return a.at_least(_checked(w, "sub", is_python, w.of(0), a))
        case "less" | "greater" | "less_equal" | "greater_equal":
            left, right = (a, a.like(b)) if name.startswith("less") else (a.like(b), a)
            return left <= right if name.endswith("equal") else left < right
        case "equal" | "not_equal":
            return a.equals(b) if name == "equal" else ~a.equals(b)
        case "floor_divide" | "remainder":
            return _divided(w, name, is_python, a, b)
        case "bitwise_and" if max(a.low, b.low) >= 0:
            most = min(x.high for x in (a, b) if x.low >= 0)
            return Word(w, w.binary("and", a.value, b.value), 0, most)
        case "left_shift" | "right_shift" if is_python.high:
            w.require(~is_python | (b >= 0))
            if name == "left_shift":
                moved = lower(w, name, [a.value, b.value], [INT64, INT64], INT64)
                back = lower(w, "right_shift", [moved, b.value], [INT64, INT64], INT64)
                w.require(~is_python | a.equals(Word(w, back)))
        case "power" if b.known in (2, 3):
            return functools.reduce(functools.partial(_checked, w, "mul", is_python), [a] * b.known)
        case "power" if is_python.high:
            floats = [w.convert("sitofp", x.value, "double") for x in (a, b)]
            size = abs(Vector(w, w.libm("pow", *floats), FLOAT64))
            w.require(~is_python | Word(w, (size <= 2.0**62).value))
    return None


def _checked(w: Writer, opcode: str, is_python: Word, a: Word, b: Word) -> Word:
    low, high = a.bounds(opcode, b)
    if not is_python.high or LOWEST <= low <= high <= HIGHEST:
        return a.arithmetic(opcode, b)
    pair = w.call(f"llvm.s{opcode}.with.overflow.i64", [a.value, b.value], "{i64, i1}")
    w.require(~(is_python & Word(w, w.emit(f"extractvalue {pair.typed}, 1", "i1"))))
    result = Word(w, w.emit(f"extractvalue {pair.typed}, 0", "i64"), sizes=a.sizes | b.sizes)
    return result.within(low, high) if is_python.low else result


def _divided(w: Writer, name: str, is_python: Word, a: Word, b: Word) -> Word:
    if is_python.low and b.low >= 0:
        b = b.within(1, HIGHEST)

    def in_general() -> Word:
        w.require(~(is_python & a.equals(LOWEST) & b.equals(-1)))
        return Word(w, lower(w, name, [a.value, b.value], [INT64, INT64], INT64))

    def plainly() -> Word:
        top, bottom = a.within(0, HIGHEST), b.within(1, HIGHEST)
        if name == "floor_divide":
            return top.quotient(bottom)
        return Word(w, w.binary("urem", a.value, b.value), 0, bottom.high - 1, b.sizes)

    result: Word = w.fork((a < 0) | (b <= 0), in_general, plainly, rarely=True)
    return result.within(0, max(b.high - 1, 0)) if name == "remainder" and b.low >= 0 else result
