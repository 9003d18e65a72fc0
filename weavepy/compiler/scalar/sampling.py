"""Random numbers inside a kernel: the very ones that Python would have drawn."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import FLOAT64, INT64
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.ops.vector import Vector
from weavepy.compiler.scalar import arrays, numbers, sequences
from weavepy.compiler.scalar.values import NOTHING, Built, Known, Number, Unsupported
from weavepy.compiler.scalar.words import Word
from weavepy.compiler.scalar.writer import Writer

# For each of a Generator's methods, the function of NumPy's C API and the method's parameters.
_IN_C: dict[str, tuple[str, dict[str, Any]]] = {
    "random": ("random_standard_uniform", {}),
    "standard_normal": ("random_standard_normal", {}),
    "normal": ("random_normal", {"loc": 0.0, "scale": 1.0}),
    "uniform": ("random_uniform", {"low": 0.0, "high": 1.0}),
    "exponential": ("random_exponential", {"scale": 1.0}),
    "integers": ("random_bounded_uint64_fill", {"low": None, "high": None}),
}
# The methods that the kernel calls in Python, by the class: their results' dtype, and how many
# numbers they take before any size.
_NUMPY = {
    **dict.fromkeys(("random", "standard_normal", "standard_cauchy"), (FLOAT64, 0)),
    **dict.fromkeys(("exponential", "standard_t", "chisquare", "rayleigh"), (FLOAT64, 1)),
    **dict.fromkeys(("normal", "uniform", "gamma", "beta", "lognormal", "laplace"), (FLOAT64, 2)),
    **dict.fromkeys(("poisson", "geometric"), (INT64, 1)),
    "binomial": (INT64, 2),
}
_IN_PYTHON = {
    "numpy.random._generator.Generator": _NUMPY,
    "numpy.random.mtrand.RandomState": {
        **_NUMPY,
        **dict.fromkeys(("rand", "randn", "random_sample"), (FLOAT64, 0)),
        "randint": (INT64, 2),
    },
    "random.Random": {
        **dict.fromkeys(
            ("random", "uniform", "gauss", "normalvariate", "expovariate"), (FLOAT64, 2)
        ),
        **dict.fromkeys(("randint", "randrange"), (INT64, 2)),
    },
}
_DRAW_COST = 10


def _methods(owner: object) -> dict[str, tuple[np.dtype[Any], int]]:
    return _IN_PYTHON.get(f"{type(owner).__module__}.{type(owner).__name__}", {})


def is_generator(value: object) -> bool:
    return bool(_methods(value))


@functools.cache
def _address_of(name: str) -> int | None:
    """NumPy exports these from the module of its Generator, for cffi and numba."""
    function = getattr(
        ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__), name, None
    )
    return function and ctypes.cast(function, ctypes.c_void_p).value


def draw(w: Writer, generator: Known, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    w.keeps_gil = True  # It stands for the generator's lock.
    w.note_effect(writes=False)
    if (
        type(generator.real) is np.random.Generator
        and name in _IN_C
        and _address_of(_IN_C[name][0])
    ):
        return _draw_in_c(w, generator, name, args, kwargs)
    dtype, most = _methods(generator.real).get(name, (FLOAT64, -1))
    if (
        kwargs
        or len(args) > most
        or not all(isinstance(x, Number) and x.dtype in (INT64, FLOAT64) for x in args)
    ):
        raise Unsupported(f"it draws random numbers with `{name}`")
    if dtype == INT64:  # Once it has drawn, nothing may keep the kernel from taking the result.
        for word in (numbers.integer(w, x) for x in args if x.dtype.kind in "iu"):
            w.require((word > -(2**62)) & (word < 2**62))
    w.note_python(name)
    method = Known(*w.operands.part(generator, name))
    return sequences.answered(w, w.call_python(method, args), dtype)


def _draw_in_c(
    w: Writer, generator: Known, name: str, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    symbol, defaults = _IN_C[name]
    names = [*defaults, "size"]
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names) or not kwargs.keys() <= set(names) - given.keys():
        raise Unsupported(f"it draws random numbers with options of `{name}`")
    *parameters, size = ({**given, **kwargs}.get(x) or w.literal(defaults.get(x)) for x in names)
    operands = w.operands
    bits = Known(*operands.part(generator, "bit_generator"))
    state = w.pointer(operands.record(*operands.part(bits, "capsule"))[1])
    address = operands.once(symbol, lambda: _address_of(symbol))
    function = w.pointer(operands.record(address, operands.script.constant(address))[1])
    dtype = INT64 if name == "integers" else FLOAT64
    checked = _int_range(w, *parameters) if name == "integers" else _floats(w, name, parameters)

    def one() -> Value:
        if name != "integers":
            return w.call_address(function, "double", state, *checked)
        w.call_address(function, "void", state, *checked, w.answer)
        return w.load(w.answer, "i64")

    if size is NOTHING:
        return numbers.wrapped(w, dtype, one(), name != "integers")
    shape = [numbers.integer(w, x) for x in (size.items if isinstance(size, Built) else [size])]
    if not shape:
        raise Unsupported("it has an array of no axes")
    for extent in shape:
        w.require(extent >= 0)
    result = arrays.allocate(w, dtype, shape)
    arrays.note_work(w, result.shape, _DRAW_COST)
    with arrays.positions(w, result.shape, in_lanes=False) as at:
        arrays.set_element(w, result, at, one())
    return result


def _floats(w: Writer, name: str, parameters: list[Any]) -> list[Value]:
    if not all(isinstance(x, Number) for x in parameters):
        raise Unsupported(f"it draws random numbers with arrays for the parameters of `{name}`")
    xs = [Vector(w, numbers.converted(w, x, FLOAT64).word.value, FLOAT64) for x in parameters]
    if name == "uniform":
        xs[1] -= xs[0]
    if xs:  # The last is a scale.
        w.require(Word(w, (~xs[-1].has_sign() & (xs[-1] < np.inf)).value))
    return [x.value for x in xs]


def _int_range(w: Writer, low: Any, high: Any) -> list[Value]:
    """The lowest, the distance to the highest, a count of one, and no rejection by masks."""
    start, stop = (w.literal(0), low) if high is NOTHING else (low, high)
    first, end = numbers.integer(w, start), numbers.integer(w, stop)
    w.require(first < end)
    return [first.value, (end - first - 1).value, w.of(1).value, w.constant(0, "i32")]
