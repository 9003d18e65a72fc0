"""Arrays inside a kernel: their memory, loops over their elements, and elementwise expressions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import BOOL, DType
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.ops import from_memory, memory_type, table_for, to_memory
from weavepy.compiler.scalar import layout, numbers
from weavepy.compiler.scalar.values import (
    Array,
    Built,
    Either,
    Lazy,
    Number,
    Position,
    Unsupported,
    View,
    described,
    is_array,
)
from weavepy.compiler.scalar.words import Word
from weavepy.compiler.scalar.writer import Writer

# An operation that takes longer than so many additions is better as a pass of the planner's, which
# fuses whole statements and has the pool. One call of those costs about a tenth of this.
MOST_WORK = 20_000
_PASS_COST = 2  # of loading and storing an element
_MOST_BYTES = 2.0**56

Shape = Sequence[Word]


# ---- Memory ----


def size_of(w: Writer, shape: Shape) -> Word:
    return functools.reduce(Word.__mul__, shape, w.of(1))


def allocate(w: Writer, dtype: DType, shape: Shape) -> View:
    """It lasts until this very code runs again, and for as long as some variable holds it."""
    strides, w.uses_numpy = [w.of(dtype.itemsize)], True
    for extent in reversed(shape):
        strides.insert(0, strides[0] * extent)
    if not 0 <= strides[0].low <= strides[0].high < _MOST_BYTES:
        floats = [w.convert("sitofp", extent.at_least(1).value, "double") for extent in shape]
        count = functools.reduce(functools.partial(w.binary, "fmul"), floats)
        w.require(Word(w, w.compare("olt", count, _MOST_BYTES / dtype.itemsize)))
    site = w.fresh("block")
    old = w.load(w.owner_slot(site), "ptr")
    count_of, room = (
        Word(w, w.load(w.offset(old, at), "i64")) for at in (layout.REFERENCES, layout.CAPACITY)
    )
    with w.when((~(count_of.equals(1) & (strides[0] <= room))).value):
        new = w.service(layout.At.TAKE, "ptr", strides[0].value)
        w.require(Word(w, w.compare("ne", new, Value("null", "ptr"))))
        w.hold(site, new, is_counted=True)
    owner = w.load(w.owner_slot(site), "ptr")
    data = Word(w, w.load(w.offset(owner, layout.DATA), "ptr"))
    return View(dtype, data, Word(w, owner), w.of(True), w.of(w.depth), shape, strides[1:])


def _address(w: Writer, view: View, at: Position) -> Value:
    """Of an element, or a vector of those of the lanes."""
    steps = (index * stride for index, stride in zip(at.indices, view.strides, strict=True))
    address = view.data.moved(functools.reduce(Word.__add__, steps, w.of(0))).value
    if at.axis is None or at.lanes == 1 or view.strides[at.axis].known == view.dtype.itemsize:
        return address
    step = w.splat(view.strides[at.axis].value, at.lanes)
    return w.offset(address, w.binary("mul", step, w.vector(range(at.lanes), "i64")))


def element(w: Writer, value: Any, at: Position) -> Value:
    """Of an array or a number, which is broadcast."""
    if isinstance(value, Number):
        return w.splat(value.word.value, at.lanes)
    missing = len(at.indices) - len(value.shape)
    pairs = zip(at.indices[missing:], value.shape, strict=True)
    index = tuple(w.of(0) if extent.known == 1 else i for i, extent in pairs)
    axis = None if at.axis is None else at.axis - missing
    is_spread = axis is None or axis < 0 or value.shape[axis].known == 1 or at.lanes == 1
    own = Position(index) if is_spread else Position(index, axis, at.lanes, at.mask)
    if isinstance(value, Lazy):
        return w.splat(value.element(own), at.lanes)
    loaded = w.load(_address(w, value, own), memory_type(value.dtype), own.lanes, own.mask)
    return w.splat(from_memory(w, loaded, value.dtype), at.lanes)


def set_element(w: Writer, view: View, at: Position, value: Value) -> None:
    store = functools.partial(w.store, _address(w, view, at), to_memory(w, value, view.dtype))
    if at.is_full is None or view.strides[-1].known != view.dtype.itemsize:
        return store(at.mask)
    with w.when(at.is_full):
        store()
    with w.when(w.binary("xor", at.is_full, w.constant(1, "i1")), unlikely=True):
        store(at.mask)


# ---- Loops ----


def lanes_for(w: Writer, extent: Word) -> int:
    """Short axes are left for LLVM to unroll, and so are all where masks cost too much."""
    has_masks = w.target.name in ("avx2", "avx512")
    is_long = extent.high > layout.MOST_FIXED_EXTENT
    return w.target.vector_bytes // 8 if has_masks and is_long else 1


def note_work(w: Writer, shape: Shape, cost: int) -> None:
    """Each call of the loop first makes sure that this is not too much. See `is_too_large`."""
    words = [MOST_WORK // cost, len(shape)]
    for extent in shape:
        sizes = sorted(extent.sizes) if extent.known is None else []
        words += (
            extent.high if extent.high < MOST_WORK and not sizes else max(extent.low, 1),
            len(sizes),
            *sizes,
        )
    w.costs.add(tuple(words))


@contextlib.contextmanager
def positions(w: Writer, shape: Shape, in_lanes: bool = True) -> Iterator[Position]:
    """A nest of loops over the elements."""
    with contextlib.ExitStack() as nest:
        index = [nest.enter_context(w.counting(extent)) for extent in shape[:-1]]
        if not shape:
            yield Position(())
            return
        if size_of(w, shape).high not in range(layout.MOST_FIXED_EXTENT**3):
            w.tick(shape[-1])
        lanes = lanes_for(w, shape[-1]) if in_lanes else 1
        index.append(nest.enter_context(w.counting(shape[-1], lanes)))
        if lanes == 1:
            yield Position(tuple(index))
            return
        left = w.splat((shape[-1] - index[-1]).value, lanes)
        mask = w.compare("slt", w.vector(range(lanes), "i64"), left)
        # AVX2's masked stores are several times as slow as plain ones on AMD's cores.
        is_full = (shape[-1] - index[-1] >= lanes).value if w.target.name == "avx2" else None
        yield Position(tuple(index), len(shape) - 1, lanes, mask, is_full)


def cost_of(value: Any) -> int:
    return value.cost if isinstance(value, Lazy) else 1


def _is_plain_copy(target: View, value: Any) -> bool:
    """Of one dense vector of some length to another, which may overlap it."""
    return (
        isinstance(value, View)
        and value.dtype == target.dtype
        and all(
            len(x.shape) == 1
            and x.shape[0].known is None
            and x.strides[0].known == x.dtype.itemsize
            for x in (target, value)
        )
    )


def fill(w: Writer, target: View, value: Any) -> None:
    """With no checks."""
    # A kernel's lanes are counted for float64, so narrower elements gain more from the planner's.
    widest = max(x.dtype.itemsize for x in (target, *views_in(value)))
    note_work(w, target.shape, (cost_of(value) + _PASS_COST) * max(8 // widest, 1))
    if _is_plain_copy(target, value):
        w.tick(target.shape[0])
        size = target.shape[0] * target.dtype.itemsize
        operands = [target.data.value, value.data.value, size.value, w.constant(0, "i1")]
        w.call("llvm.memmove.p0.p0.i64", operands, "void")
        return
    with positions(w, target.shape) as at:
        set_element(
            w, target, at, numbers.cast(w, element(w, value, at), value.dtype, target.dtype)
        )


def copied(w: Writer, value: Array, dtype: DType | None = None) -> View:
    fill(w, result := allocate(w, value.dtype if dtype is None else dtype, value.shape), value)
    return result


def stored(w: Writer, value: Any) -> View:
    value = as_operand(w, value)
    if isinstance(value, Number):
        raise Unsupported("a number is used as an array")
    return value if isinstance(value, View) else copied(w, value)


# ---- Expressions ----


def as_operand(w: Writer, value: Any) -> Any:
    """A number or an array. Tuples and lists become arrays."""
    if isinstance(value, Built) and value.is_sequence and value.items:
        return stacked(w, value)
    if not isinstance(value, Number | View | Lazy):
        raise Unsupported(f"it computes with {described(value)}")
    w.reads += is_array(value)
    return value


def stacked(w: Writer, rows: Built, dtype: DType | None = None) -> View:
    """What `np.array` makes of them."""
    items = [x if isinstance(x, Either) else as_operand(w, x) for x in rows.items]
    options: list[list[Any]] = [
        list(x.options.values()) if isinstance(x, Either) else [x] for x in items
    ]
    shapes = [getattr(x, "shape", ()) for each in options for x in each]
    if (
        not all(isinstance(x, Number | View | Lazy) for each in options for x in each)
        or len({*map(len, shapes)}) != 1
    ):
        raise Unsupported("it makes an array of unlike things")
    if dtype is None:
        dtype = np.result_type(*(x.dtype for each in options for x in each))
        if not any(all(x.dtype == dtype for x in each) for each in options) and any(
            len(x) > 1 for x in options
        ):
            raise Unsupported("it makes an array whose dtype varies")
    for shape in shapes[1:]:
        for first, other in zip(shapes[0], shape, strict=True):
            w.require(first.equals(other))
    result = allocate(w, dtype, (w.of(len(items)), *shapes[0]))
    for at, item in enumerate(items):
        row = result.viewed(
            result.data.moved(result.strides[0] * at), result.shape[1:], result.strides[1:]
        )
        w.each(lambda x, row=row: fill(w, row, _storable(w, x, dtype)), item)
    return result


def common_shape(w: Writer, values: Sequence[Any]) -> tuple[Word, ...]:
    """An extent broadcasts only if it is known to be 1. Python sees to any other."""
    shapes = [value.shape[::-1] for value in values if is_array(value)]
    result = []
    for axis in range(max(map(len, shapes))):
        extents = [shape[axis] for shape in shapes if axis < len(shape)]
        first, *others = sorted(
            [x for x in extents if x.known != 1] or extents, key=lambda x: x.high
        )
        for other in others:
            w.require(first.equals(other))
        result.append(first)
    return tuple(result[::-1])


def mapped(
    w: Writer,
    function: Callable[..., Value],
    operands: Sequence[Any],
    loop: numbers.Loop,
    cost: int,
) -> Lazy:
    """`function` gets each operand's element, in the dtypes of the loop."""
    shape, ready = common_shape(w, operands), []
    for x, dtype in zip(operands, loop, strict=False):
        if isinstance(x, Number):
            x = numbers.for_loop(w, x, dtype)
        elif isinstance(x, Lazy) and _spans(x.shape) < _spans(shape):
            x = copied(w, x)
        ready.append(x)

    def one(at: Position) -> Value:
        pairs = zip(ready, loop, strict=False)
        return function(*(numbers.cast(w, element(w, x, at), x.dtype, dtype) for x, dtype in pairs))

    reads = tuple(view for x in ready for view in views_in(x))
    return Lazy(
        loop[-1], shape, one, reads, cost + sum(x.cost for x in ready if isinstance(x, Lazy))
    )


def _spans(shape: Shape) -> int:
    return sum(extent.known != 1 for extent in shape)


def views_in(value: Any) -> tuple[View, ...]:
    return value.reads if isinstance(value, Lazy) else (value,) if isinstance(value, View) else ()


def with_loop(
    w: Writer,
    choose: Callable[[list[Any]], numbers.Loop],
    make: Callable[[Sequence[Any], numbers.Loop], Any],
    *operands: Any,
) -> Any:
    """`choose` finds a loop from the operands' dtypes, among which Python's numbers are weak."""
    loops, scalars = set(), [x for x in operands if isinstance(x, Number)]
    for reading in numbers.readings(scalars):
        weak = {id(x) for x, is_weak in zip(scalars, reading, strict=True) if is_weak}
        loops.add(choose([numbers.weak_type(x) if id(x) in weak else x.dtype for x in operands]))
    if len(loops) > 1:
        return numbers.either_way(w, functools.partial(with_loop, w, choose, make), operands)
    return make(operands, loops.pop())


def operate(w: Writer, ufunc: np.ufunc, is_operator: bool, *values: Any) -> Any:
    if (
        is_operator
        and not any(map(is_array, values))
        and not all(isinstance(x, Number) for x in values)
    ):
        raise Unsupported(f"it computes with {described(values[0])} and {described(values[-1])}")
    operands = [as_operand(w, value) for value in values]
    if not any(map(is_array, operands)):
        return numbers.operate(w, ufunc, is_operator, *operands)
    name = ufunc.__name__

    def make(operands: Sequence[Any], loop: numbers.Loop) -> Any:
        if name == "power" and loop[0].kind == "i":
            if is_array(operands[1]) or operands[0].dtype == BOOL:
                raise Unsupported("it raises integers to an array of powers")
            w.require(numbers.integer(w, operands[1]) >= 0)
        is_square = (
            name == "power" and isinstance(operands[1], Number) and operands[1].word.known == 2
        )
        if is_square and loop[0].kind == "c":
            return operate(w, np.square, False, operands[0])
        op = table_for(loop[0], loop[-1]).get(name)
        cost = 1 if is_square or op is None else max(op.cost, 1)
        return mapped(w, lambda *xs: numbers.compute(w, name, xs, loop), operands, loop, cost)

    return with_loop(w, functools.partial(numbers.numpy_loop, ufunc), make, *operands)


# ---- Assignment ----


def _storable(w: Writer, value: Any, dtype: DType) -> Any:
    return numbers.fitted(w, value, dtype) if isinstance(value, Number) else value


def assign(w: Writer, target: View, value: Any) -> None:
    """`target[...] = value`. A view of no axes is one element."""
    value = (
        stacked(w, value, target.dtype) if isinstance(value, Built) and value.is_sequence else value
    )
    value = _storable(w, as_operand(w, value), target.dtype)
    if is_array(value):
        if len(value.shape) > len(target.shape):
            raise Unsupported("an array is assigned to one of fewer axes")
        for own, wanted in zip(value.shape[::-1], target.shape[::-1], strict=False):
            w.require(w.of(True) if own.known == 1 else own.equals(wanted))
    w.require(target.writable)
    for extent, stride in zip(target.shape, target.strides, strict=True):
        w.require(~stride.equals(0) | (extent <= 1))
    clashes = (_may_overlap(w, target, view) for view in views_in(value) if view is not target)
    overlaps = functools.reduce(Word.__or__, clashes, w.of(False))
    if overlaps.known == 0 or _is_plain_copy(target, value):
        fill(w, target, value)
    else:  # One copy of the costly loop serves both ways.
        place = w.fork(overlaps, lambda: allocate(w, target.dtype, target.shape), lambda: target)
        fill(w, place, value)
        w.fork(overlaps, lambda: fill(w, target, place), lambda: None)
    w.note_effect(target.born.low)


def _may_overlap(w: Writer, first: View, second: View) -> Word:
    (low, high), (other_low, other_high) = _reach(w, first), _reach(w, second)
    return (low < other_high) & (other_low < high)


def _reach(w: Writer, view: View) -> tuple[Word, Word]:
    low = Word(w, w.convert("ptrtoint", view.data.value, "i64"))
    high = low + view.dtype.itemsize
    for extent, stride in zip(view.shape, view.strides, strict=True):
        distance = (extent - 1) * stride
        low, high = low + distance.at_most(0), high + distance.at_least(0)
    return low, high
