"""`Tracer`: what a fused function receives in place of an array or a scalar."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node, Shape
from weavepy.compiler.graph.computed import Computed, computed
from weavepy.compiler.graph.strides import Strides, dense_strides, is_dense
from weavepy.compiler.ops import Term
from weavepy.compiler.symbolic import Symbol, exact, substituted, type_of
from weavepy.compiler.symbolic.tables import has_symbols
from weavepy.compiler.trace import layout, unrolling
from weavepy.compiler.trace.aliasing import Memory, reinterpret
from weavepy.compiler.trace.constants import check, concrete, depends_on_arrays, is_constant
from weavepy.compiler.trace.context import active_trace, current_trace, leak_error
from weavepy.compiler.trace.errors import ReadOnly, TraceError, library_call, unsupported, user_line
from weavepy.compiler.trace.numbers import number_of
from weavepy.compiler.trace.origins import observed
from weavepy.compiler.trace.protocols import Traced

PLACEHOLDER = "<traced "  # how the text of a value that is not known begins
_OURS = "weavepy."
_KEEP_AS_ARRAY = (
    "Its value is not known while tracing: keep it as an array, and use NumPy's functions on it. "
    "Pass sizes and counts as Python ints."
)
_USE_WHERE = (
    "Its value is not known while tracing. Write np.where(condition, a, b) for `if`, and `&`, `|` "
    "and `~` for `and`, `or` and `not`. Check inputs outside the fused function."
)


class Tracer(Traced):
    """An array whose value is a node.

    A `scalar` is immutable, like np.float32. A `weak` one is a Python number, which
    takes on the dtype of the array it meets. `read_only` gives the reason why writes are refused.
    `strides` are those of the array that the tracer stands for, and that array is `swapped` if its
    bytes are not in the machine's order.
    """

    __slots__ = (
        "_memory",
        "_node",
        "_path",
        "_seen",
        "_trace",
        "read_only",
        "scalar",
        "swapped",
        "weak",
    )

    def __init__(
        self,
        node: Node,
        *,
        scalar: bool = False,
        weak: bool = False,
        read_only: str | None = None,
        strides: Strides | None = None,
    ) -> None:
        self._trace = current_trace()
        self._trace.count_operation(node)
        self._memory = Memory(node, strides)
        self._path: Node | None = None
        # This array's value, and the value of the memory that it was read from.
        self._node = self._seen = node
        self.scalar = scalar or weak
        self.weak = weak
        self.read_only = read_only
        self.swapped = False
        if weak and node.kind is Kind.PARAMETER:
            self._trace.scalar_slots.add(node.attr)

    @property
    def node(self) -> Node:
        """The current value."""
        if self._trace.finished and active_trace() is not None:
            raise leak_error()
        memory = self._memory
        if self._seen is not memory.node:
            self._seen = memory.node
            self._node = memory.node if self._path is None else memory.read(self._path)
        return self._node

    def write(self, value: Node) -> None:
        """Replaces every element, here and in all arrays that share them."""
        assert value.shape == self.shape and value.dtype == self.dtype
        self.require_writable()
        current_trace().count_operation(value)
        if value is self.node:
            return
        if self._path is None:
            self._memory.node = value
        else:
            self._memory.write(self._path, value)
            self._trace.locate(self._memory.node)
        self._node, self._seen = value, self._memory.node

    def gathered(self, move: Callable[[Node], Node], indices: Sequence[Node]) -> Node:
        """What indices of one shape pick from the view that `move` describes."""
        if self._path is None or (path := move(self._path)).size == 0:
            return graph.gather(move(self.node), indices)
        return self._memory.read(path, indices)

    def scatter(self, combiner: str, indices: Sequence[Node], values: Node) -> None:
        """As `graph.scatter`, here and in all arrays that share the elements."""
        self.require_writable()
        if self.size:
            path = self._path or self._memory.placeholder()
            self._memory.write(path, values, indices, combiner)
            self._trace.locate(self._memory.node)

    @property
    def memory(self) -> Memory:
        """The same for all the arrays that may share elements with it."""
        return self._memory

    @property
    def is_input(self) -> bool:
        """Whether its memory is the caller's, so that it costs nothing to have it in memory."""
        return self._memory.is_input

    def require_writable(self) -> None:
        if self.scalar:
            raise TypeError(f"a {self.__class__.__name__} scalar cannot be written to{user_line()}")
        if self.read_only is not None:
            raise ReadOnly(f"assignment destination is read-only: {self.read_only}{user_line()}")

    def alias(self, move: Callable[[Node], Node], read_only: str | None = None) -> Tracer:
        """The view that `move`, a composition of the graph's view constructors, describes."""
        result = Tracer(move(self.node), read_only=self.read_only or read_only)
        if not self.scalar and result.size:
            result._memory, result._seen = self._memory, self._seen
            result._path = path = move(self._path or self._memory.placeholder())
            if path.inputs and path.inputs[0].inputs:  # The memory may know a shorter way.
                result._node = self._memory.read(path)
        return result

    def reinterpret(self, dtype: np.dtype[Any]) -> Tracer:
        """A view of the same bits as another dtype of the same width."""
        if dtypes.is_complex(dtype) or dtypes.is_complex(self._memory.node.dtype):
            raise unsupported(
                f"Viewing {self._memory.node.dtype} as {dtype}",
                "Use `.real` and `.imag`, or write x + 1j * y.",
            )
        if self.scalar:
            return wrap(reinterpret(self.node, dtype))
        return self.alias(lambda node: reinterpret(node, dtype))

    def part(self, name: str) -> Tracer:
        """The view `.real` or `.imag` of complex numbers."""
        if self.scalar:
            return Tracer(graph.part(name, self.node), scalar=True, weak=self.weak)
        view = self.alias(partial(graph.part, name))
        view.swapped = self.swapped
        return view

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise unsupported("Assigning to `.shape`", "Write `a = a.reshape(shape)`.")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The traced code sees the array's byte order. weavepy sees its node's, the machine's."""
        dtype = self._node.dtype
        if self.swapped and not sys._getframe(1).f_globals.get("__name__", "").startswith(_OURS):
            return dtype.newbyteorder()
        return dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> int:
        return self._node.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def strides(self) -> Strides:
        return self._memory.strides_of(self._path)

    @property
    def plainly_c_ordered(self) -> bool:
        """A quick test that may miss some views."""
        return self.ndim < 2 or (self._path is None and self._memory.strides is None)

    @property
    def flags(self) -> Any:
        is_laid_out = partial(is_dense, self.shape, self.strides, self.itemsize)
        in_c_order = is_laid_out(range(self.ndim))
        return _Flags(
            c_contiguous=in_c_order,
            contiguous=in_c_order,
            f_contiguous=is_laid_out(range(self.ndim)[::-1]),
            writeable=self.read_only is None and not self.scalar,
        )

    @property
    def flat(self) -> Any:
        return _Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        _Flat(self)[:] = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, np.ndarray)` take the branch that it takes without tracing."""
        if self.weak:
            return dtypes.python_type(self.dtype)
        return self.dtype.type if self.scalar else np.ndarray

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    @observed
    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (self[index] for index in unrolling.rows(self.shape[0]))

    @observed
    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def known_value(self, what: str, advice: str) -> Any:
        """The real array, scalar or Python number, as `concrete` finds it."""
        value = concrete(self.node, what, advice)
        return value.item() if self.weak else value[()] if self.scalar else value

    def _python_value(self, what: str, advice: str = _KEEP_AS_ARRAY) -> Any:
        return self.known_value(f"{what} of a traced array", advice)

    def _for_control(self, what: str, advice: str = _KEEP_AS_ARRAY) -> Any:
        try:
            return self._python_value(what, advice)
        except TraceError as refusal:
            refusal.is_control = True
            raise

    def as_symbol(self) -> Any:
        """The value of a scalar that sizes or scalar arguments decide, or else None."""
        if not self.scalar or depends_on_arrays(self.node):
            return None
        is_fixed = is_constant(self.node)
        return number_of(self.node, is_fixed) if has_symbols() or not is_fixed else None

    def __bool__(self) -> bool:
        if (value := self.as_symbol()) is not None:
            return bool(value)
        return bool(self._for_control("Branching on the value", _USE_WHERE))

    def _python_number(self, what: str, advice: str = _KEEP_AS_ARRAY) -> Any:
        if self.size != 1:  # NumPy's own error, which code catches to tell arrays from numbers.
            raise TypeError(f"only single values can be converted to Python scalars{user_line()}")
        return self._python_value(what, advice)

    def __float__(self) -> float:
        return float(self._python_number("float()"))

    def __int__(self) -> int:
        return int(self._python_number("int()", "Write `.astype(int)`. " + _KEEP_AS_ARRAY))

    def __complex__(self) -> complex:
        return complex(self._python_number("complex()"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise TypeError(f"{self!r} cannot be interpreted as an integer")
        return operator.index(self._for_control("Using as a size or a bound the value"))

    def __hash__(self) -> int:
        if not self.scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self._python_value("hash()"))

    def __round__(self, digits: int | None = None) -> Any:
        if dtypes.is_complex(self.dtype):
            raise TypeError(f"type {self.dtype} doesn't define __round__ method{user_line()}")
        if digits is None or self.weak:
            return round(self._python_value("round()", "Write np.round(x)."), digits)
        return self.round(digits)

    def __trunc__(self) -> int:
        return int(self)

    def item(self, *index: Any) -> Any:
        if not depends_on_arrays(self.node):
            return self._python_value("item()").item(*index)
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        key = index[0] if len(index) == 1 else index or 0
        element = self[key] if isinstance(key, tuple) else self.flat[key]
        return python_number(lift(element).node)

    def tolist(self) -> Any:
        if not depends_on_arrays(self.node):
            return self._python_value("tolist()").tolist()
        return [lift(row).tolist() for row in self] if self.shape else self.item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        value = concrete(
            self.node,
            (not is_constant(self.node) and library_call())
            or "Converting a traced array to a concrete one",
            "The array was handed to code that tracing does not reach, such as another library, "
            "an array that is no argument, or a method of a tuple or of an object made inside. "
            "Pass that array or object in, or make the call outside.",
        )
        return np.array(value, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise unsupported(f"ndarray.{name}", "Use it outside the fused function.")
        if not name.startswith("_") and hasattr(self.__class__, name):
            return getattr(self._python_value(f"{self.__class__.__name__}.{name}"), name)
        raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")

    def _can_show_value(self) -> bool:
        return self.scalar and active_trace() is self._trace and not depends_on_arrays(self.node)

    def __repr__(self) -> str:
        if self._can_show_value():
            return repr(self._python_value("repr()"))
        return f"{PLACEHOLDER}{self.dtype}{list(self.shape)}>"

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        """An array prints as a placeholder, so that `print` still helps with debugging."""
        if spec or self._can_show_value():
            return format(self._python_value("Formatting the value"), spec)
        return repr(self)


class _Flags(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise unsupported(f"ndarray.flags.{name}", "Use it outside the fused function.")

    def __getitem__(self, name: str) -> Any:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return getattr(self, short.get(name, name.lower()))


class _Flat:
    """`ndarray.flat`."""

    def __init__(self, array: Tracer) -> None:
        self.array = array

    def __len__(self) -> int:
        return self.array.size

    def __iter__(self) -> Iterator[Any]:
        yield from self.array.flatten()

    def __getitem__(self, key: Any) -> Any:
        picked = self._view()[key]
        if type(picked) is Tracer:
            picked = Tracer(picked.node, scalar=picked.scalar)
            picked.swapped = self.array.swapped and not picked.scalar
        return picked

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array.require_writable()
        flat = self._view()
        value = lift(value, flat.dtype)
        flat[key] = value if value.ndim == 0 else np.resize(value, flat[key].shape)

    def _view(self) -> Tracer:
        return self.array.alias(lambda node: graph.reshape(node, (node.size,)))


def length(value: Any) -> Any:
    """`len`, whose own answer has to be a plain int."""
    return value.shape[0] if type(value) is Tracer and value.shape else len(value)


def wrap(node: Node) -> Tracer:
    """The result of a computation: NumPy gives a scalar rather than a 0-d array."""
    return Tracer(node, scalar=not node.shape)


def python_number(node: Node) -> Tracer:
    """The Python number that `item()` makes of one element."""
    node = graph.reshape(node, ())
    if node.dtype == np.uint64:
        require_int64(Term(node) > np.iinfo(np.int64).max)
    return Tracer(graph.cast(node, dtypes.python_type(node.dtype)), weak=True)


def require_int64(failed: Term) -> None:
    message = "a Python int that is computed from arrays must fit in 64 bits"
    check(failed.node, OverflowError, message, is_limit=True)


def constant_array(array: NDArray[Any], read_only: str | None = None) -> Tracer:
    """A copy of a concrete array, which a program sees in that array's memory and byte order."""
    order = layout.common_order(array.ndim, ((array.shape, array.strides),))
    strides = dense_strides(array.shape, array.itemsize, order)
    tracer = Tracer(
        graph.literal(array),
        read_only=read_only,
        strides=None if array.flags.c_contiguous else strides,
    )
    tracer.swapped = not array.dtype.isnative
    return tracer


def as_dtype(dtype: Any) -> np.dtype[Any]:
    is_class = issubclass(type(dtype), type(np.dtype))  # np.dtypes.Int8DType
    result: np.dtype[Any] = np.dtype(dtype.type if is_class else dtype)
    if not dtypes.is_supported(result):
        raise unsupported(f"The dtype {result}", dtypes.ADVICE)
    return result if result.isnative else result.newbyteorder("=")


def holds_arrays(value: Any) -> bool:
    """Whether a value is, or a nested sequence contains, an array of either sort."""
    if type_of(value) in (int, float):
        return False
    if isinstance(value, list | tuple):
        return any(map(holds_arrays, value))
    return isinstance(value, Traced | np.ndarray | _Flat)


def lift(value: Any, dtype: DTypeLike | None = None) -> Tracer:
    """Anything array-like as a tracer, converted as by np.asarray if a dtype is given."""
    if type(value) is not Tracer:
        value = _lift_other(value, dtype)
    tracer: Tracer = value
    if dtype is None or (tracer.dtype == dtype and not tracer.weak):
        return tracer
    node = converted(tracer, as_dtype(dtype))
    if tracer.plainly_c_ordered:
        return Tracer(node, scalar=tracer.scalar)
    order = layout.common_order(node.ndim, ((node.shape, tracer.strides),))
    return Tracer(node, strides=dense_strides(node.shape, node.dtype.itemsize, order))


def converted(tracer: Tracer, dtype: np.dtype[Any]) -> Node:
    """Its value in another dtype. Arrays wrap around, but a Python int has to fit."""
    node = tracer.node
    if tracer.weak and node.dtype.kind == "i" and dtype.kind in "iu" and dtype != node.dtype:
        limits, widest = np.iinfo(dtype), np.iinfo(node.dtype).max
        clipped = Term(node).apply("clip", limits.min, min(limits.max, widest))
        failed = clipped.test("not_equal", Term(node)).node
        check(failed, OverflowError, f"a Python integer is out of bounds for {dtype}")
    return graph.cast(node, dtype)


def _lift_other(value: Any, dtype: DTypeLike | None) -> Tracer:
    if isinstance(value, Traced):
        raise unsupported(
            "This use of a selection `a[mask]`, whose length depends on the data,",
            "A selection can be computed with, reduced, and assigned under the same mask. To keep "
            "the full shape, write np.where(mask, a, fill).",
        )
    if isinstance(value, _Flat):
        return lift(value.array.flatten())
    if isinstance(value, np.ndarray):
        if (binder := current_trace().binder) is not None:
            binder.note_lifted(value)
        as_dtype(value.dtype)
        return constant_array(value, "it was not made by the fused function")
    if type(value) is Symbol or issubclass(type(value), Computed):
        own, number = (
            (type_of(value), value) if type(value) is Symbol else (value.dtype, value.number)
        )
        weak = own is float and dtype is None
        if found := computed(number, as_dtype(own if dtype is None else dtype)):
            return Tracer(Node(Kind.CONSTANT, (), (), found.dtype, found), scalar=True, weak=weak)
        value = value.pin() if type(value) is Symbol else value.pinned()
    if holds_arrays(value):
        parts = [lift(part, dtype) for part in value]
        if any(part.shape != parts[0].shape for part in parts):
            raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
        common = np.result_type(*{part.dtype for part in parts})
        rows = [graph.expand_dims(graph.cast(part.node, common), [0]) for part in parts]
        return Tracer(graph.concatenate(rows, 0))
    if not isinstance(value, int | float | complex | np.generic | list | tuple | range):
        raise unsupported(
            f"An operand of type {type(value).__name__}", "Pass it to the function as an array."
        )
    with np.errstate(all="ignore"):
        array = np.asarray(substituted(value, exact), dtype)
    as_dtype(array.dtype)
    weak = type_of(value) in (float, complex) and dtype is None
    return Tracer(graph.literal(array), scalar=array.ndim == 0, weak=weak)
