"""Kernels that move a box of elements: they pack operands, and finish and store results.

Packing from a sliding-window view is the im2col of a convolution, one cache block at a time.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.contract.geometry import Array, Loop, Span, address, ceil_div, loops_over
from weavepy.compiler.contract.vectors import (
    advance,
    clamped_rows,
    first_lanes,
    float_type,
    has_free_masks,
    lanes_of,
    loader,
    transposition_round,
)
from weavepy.compiler.kernels.body import Body, emit_epilogue
from weavepy.compiler.llvm import Builder, Target, Value
from weavepy.compiler.program import Call, Storage, Word

# Shallower nests are padded to this depth, so that they share their code.
_LEAST_RANK = 3
# How many vectors ahead a copy asks for its data.
_PREFETCH_VECTORS = 48


class _Along(enum.Enum):
    """How an array lies along the innermost loop."""

    DENSE = enum.auto()
    UNIFORM = enum.auto()
    ALTERNATE = enum.auto()  # every second element
    STRIDED = enum.auto()


class _Fit(enum.Enum):
    """How the innermost count compares with a vector."""

    WHOLE = enum.auto()  # a multiple
    SHORT = enum.auto()  # at most one, and the same for all of the call
    ANY = enum.auto()


class _Variant(NamedTuple):
    """Array 0 is the destination, 1 the source, and the rest are the epilogue's operands."""

    target: Target
    rank: int
    dtypes: tuple[np.dtype[Any], ...]
    along: tuple[_Along, ...]
    fit: _Fit
    body: Body | None
    sums_parts: bool
    far: int  # the array that is prefetched


class Parts(NamedTuple):
    """The source is the sum of `number` arrays that lie `stride` bytes apart."""

    number: int
    stride: int


def copy_call(
    target: Target, spans: Sequence[Span], grid: Sequence[int], to: Array, source: Array
) -> Call:
    """Copies, through a transposition in registers if the two are dense along different axes."""
    loops, transposes = _arrange(spans, grid, [to, source], may_transpose=True)
    if not transposes:
        return map_call(target, spans, grid, [to, source])
    lanes = lanes_of(to.dtype, target)
    ragged = not all(loop.is_multiple_of(lanes) for loop in loops[-2:])
    source_text = transpose_source(target, to.dtype, len(loops), ragged)
    return Call(source_text, _words(spans, grid, [to, source], loops))


def map_call(
    target: Target,
    spans: Sequence[Span],
    grid: Sequence[int],
    arrays: Sequence[Array],
    body: Body | None = None,
    parts: Parts | None = None,
) -> Call:
    """arrays[0] = body(*arrays[1:]). The first two may be the same array."""
    loops, _ = _arrange(spans, grid, arrays, may_transpose=False)
    inner, lanes = loops[-1], lanes_of(arrays[0].dtype, target)
    fit = _Fit.WHOLE if inner.is_multiple_of(lanes) else _Fit.ANY
    if inner.size <= lanes and not inner.trips.steps and has_free_masks(target):
        fit = _Fit.SHORT
    dtypes = tuple(array.dtype for array in arrays)
    along = tuple(map(_along, inner.strides, dtypes))
    far = 0 if arrays[1].buffer.storage is Storage.SCRATCH else 1
    variant = _Variant(target, len(loops), dtypes, along, fit, body, parts is not None, far)
    ahead = _prefetch_distance(loops, lanes, far)
    words = _words(spans, grid, arrays, loops) + tuple(map(Word, (ahead, *(parts or ()))))
    return Call(_map_source(variant), words)


def is_transposition(spans: Sequence[Span], grid: Sequence[int], to: Array, source: Array) -> bool:
    return _arrange(spans, grid, [to, source], may_transpose=True)[1]


def copy_cycles(target: Target, spans: Sequence[Span], to: Array, source: Array) -> float:
    """An estimate for each element of a copy within the cache. No span is on a grid."""
    loops, transposes = _arrange(spans, (), [to, source], may_transpose=True)
    lanes, inner = lanes_of(to.dtype, target), loops[-1]
    vectors = ceil_div(inner.size, lanes)
    if transposes:
        blocks = vectors * ceil_div(loops[-2].size, lanes)
        return blocks * (4 * lanes + 10) / (inner.size * loops[-2].size)
    is_strided = _Along.STRIDED in (_along(stride, to.dtype) for stride in inner.strides)
    # Ragged runs end in a mask, and put the vectors after them across cache lines.
    each = 3 * lanes if is_strided else 5 if inner.size % lanes else 2.5
    return (vectors * each + 4) / inner.size


def _along(stride: int, dtype: np.dtype[Any]) -> _Along:
    named = {0: _Along.UNIFORM, dtype.itemsize: _Along.DENSE, 2 * dtype.itemsize: _Along.ALTERNATE}
    return named.get(stride, _Along.STRIDED)


def _arrange(
    spans: Sequence[Span], grid: Sequence[int], arrays: Sequence[Array], may_transpose: bool
) -> tuple[list[Loop], bool]:
    """Orders the loops: the destination's densest is innermost, the rest follow memory."""
    to, source = arrays[:2]
    size = to.dtype.itemsize
    spans = sorted(spans, key=lambda span: (-abs(to.stride(span.axis)), span.size))
    loops = loops_over(spans, arrays, grid)
    moving = [loop for loop in loops if loop.size > 1]
    inner = [moving[-1] if moving else Loop(Word(1), 1, tuple(x.dtype.itemsize for x in arrays))]
    outer = [loop for loop in loops if loop is not inner[0]]
    across = [loop for loop in outer if loop.strides[1] == size and loop.size > 1]
    if may_transpose and across and inner[0].strides[0] == size:
        longest = max(across, key=lambda loop: loop.size)
        if _along(inner[0].strides[1], to.dtype) is _Along.STRIDED:
            inner.insert(0, longest)
            outer = [loop for loop in outer if loop is not longest]
    if source.buffer.storage is not Storage.SCRATCH:
        outer.sort(key=lambda loop: (-abs(loop.strides[1]), loop.size))
    padding = [Loop(Word(1), 1, (0,) * len(arrays))] * (_LEAST_RANK - len(outer) - len(inner))
    return padding + outer + inner, len(inner) == 2


def _prefetch_distance(loops: Sequence[Loop], lanes: int, array: int) -> int:
    """Bytes from a vector of an array to one that comes soon after."""
    vectors = ceil_div(loops[-1].size, lanes)
    strides, count = loops[-1].strides, _PREFETCH_VECTORS * lanes
    for loop in reversed(loops[:-1]):
        if loop.size > 1 and vectors <= 2 * _PREFETCH_VECTORS:
            strides, count = loop.strides, ceil_div(_PREFETCH_VECTORS, vectors)
            vectors *= loop.size
    return strides[array] * count


def _words(
    spans: Sequence[Span], grid: Sequence[int], arrays: Sequence[Array], loops: Sequence[Loop]
) -> tuple[Word, ...]:
    """The addresses, then each loop's count and strides."""
    words = [address(array, spans, grid) for array in arrays]
    for loop in loops:
        words += [loop.trips, *map(Word, loop.strides)]
    return tuple(words)


def _loop_words(b: Builder, arrays: int, level: int) -> tuple[Value, list[Value]]:
    first = arrays + level * (arrays + 1)
    return b.word(first), [b.word(first + 1 + array) for array in range(arrays)]


@contextmanager
def _outer_loops(b: Builder, arrays: int, levels: int) -> Iterator[list[Value]]:
    pointers = [b.pointer(array) for array in range(arrays)]
    with ExitStack() as stack:
        for level in range(levels):
            count, strides = _loop_words(b, arrays, level)
            index = stack.enter_context(b.loop(0, count))
            pointers = [advance(b, p, index, s) for p, s in zip(pointers, strides, strict=True)]
        yield pointers


@lru_cache(maxsize=512)
def _map_source(variant: _Variant) -> str:
    b = Builder(variant.target)
    arrays, lanes = len(variant.dtypes), lanes_of(variant.dtypes[0], variant.target)
    count, strides = _loop_words(b, arrays, variant.rank - 1)
    with _outer_loops(b, arrays, variant.rank - 1) as pointers:

        def vector(index: Value, masked: bool) -> None:
            left = b.binary("sub", count, index) if masked else None
            places = [
                _Place(advance(b, pointer, index, stride), stride, along, dtype, left)
                for pointer, stride, along, dtype in zip(
                    pointers, strides, variant.along, variant.dtypes, strict=True
                )
            ]
            _emit_vector(b, variant, places, lanes)

        if variant.fit is _Fit.SHORT:
            vector(b.constant(0, "i64"), True)
        elif variant.fit is _Fit.WHOLE or (variant.body and has_free_masks(variant.target)):
            with b.loop(0, count, lanes) as index:
                vector(index, variant.fit is _Fit.ANY)
        else:
            full = b.binary("and", b.intrinsic("smax", count, 0), -lanes)
            with b.loop(0, full, lanes) as index:
                vector(index, False)
            with b.when(b.compare("slt", full, count)):
                vector(full, True)
    return b.finish()


class _Place(NamedTuple):
    """A vector's worth of an array. `left`, if given, is how many of its elements exist."""

    pointer: Value
    stride: Value
    along: _Along
    dtype: np.dtype[Any]
    left: Value | None

    def mask(self, b: Builder, lanes: int) -> Value | None:
        return None if self.left is None else first_lanes(b, self.left, lanes)

    def pointers(self, b: Builder, lanes: int) -> Value:
        if self.along is _Along.DENSE:
            return self.pointer
        return advance(b, self.pointer, b.vector(range(lanes), "i64"), b.splat(self.stride, lanes))

    def load(self, b: Builder, lanes: int) -> Value:
        type = ops.memory_type(self.dtype)
        if self.along is _Along.UNIFORM:
            return b.splat(b.load(self.pointer, type), lanes)
        if self.along is _Along.ALTERNATE and self.dtype.itemsize >= 4:
            return loader(b, type, lanes, self.left, alternate=True)(self.pointer)
        return b.load(self.pointers(b, lanes), type, lanes, self.mask(b, lanes))


def _first_extra_word(variant: _Variant) -> int:
    arrays = len(variant.dtypes)
    return arrays + variant.rank * (arrays + 1)


def _emit_vector(b: Builder, variant: _Variant, places: Sequence[_Place], lanes: int) -> None:
    to, source, *extras = places
    far = (to, source)[variant.far]
    b.prefetch(b.offset(far.pointer, b.word(_first_extra_word(variant))))
    value = _sum_parts(b, variant, source, lanes) if variant.sums_parts else source.load(b, lanes)
    if variant.body:
        operands = [ops.from_memory(b, place.load(b, lanes), place.dtype) for place in extras]
        value = emit_epilogue(b, variant.body, [value, *operands])
    b.store(to.pointers(b, lanes), value, to.mask(b, lanes))


def _sum_parts(b: Builder, variant: _Variant, source: _Place, lanes: int) -> Value:
    first = _first_extra_word(variant) + 1
    total = b.alloca("double", lanes)
    b.store(total, b.constant(0, "double", lanes))
    with b.loop(0, b.word(first)) as part:
        place = source._replace(pointer=advance(b, source.pointer, part, b.word(first + 1)))
        term = b.convert("fpext", place.load(b, lanes), "double")
        b.store(total, b.binary("fadd", b.load(total, "double", lanes), term))
    return b.convert("fptrunc", b.load(total, "double", lanes), float_type(source.dtype))


@lru_cache(maxsize=128)
def transpose_source(target: Target, dtype: np.dtype[Any], rank: int, ragged: bool) -> str:
    """The source is dense along the last loop but one, and the destination along the last."""
    b = Builder(target)
    type, lanes = float_type(dtype), lanes_of(dtype, target)
    height, (to_stride, _) = _loop_words(b, 2, rank - 2)
    width, (_, source_stride) = _loop_words(b, 2, rank - 1)
    with (
        _outer_loops(b, 2, rank - 2) as (to, source),
        b.loop(0, width, lanes) as column,
        b.loop(0, height, lanes) as row,
    ):
        to = advance(b, advance(b, to, row, to_stride), column, dtype.itemsize)
        source = advance(b, advance(b, source, column, source_stride), row, dtype.itemsize)
        rows, columns = b.binary("sub", height, row), b.binary("sub", width, column)

        def block(masked: bool) -> None:
            def lines(first: Value, stride: Value, left: Value) -> list[Value]:
                if masked:
                    return clamped_rows(b, first, stride, left, lanes)
                pointers = [first]
                while len(pointers) < lanes:
                    pointers.append(b.offset(pointers[-1], stride))
                return pointers

            mask = first_lanes(b, rows, lanes) if masked else None
            loaded = [b.load(p, type, lanes, mask) for p in lines(source, source_stride, columns)]
            mask = first_lanes(b, columns, lanes) if masked else None
            stores = zip(lines(to, to_stride, rows), _transposed(b, loaded), strict=True)
            # Backwards, so that the true last row is written after those that stand in for it.
            for pointer, vector in reversed(list(stores)):
                b.store(pointer, vector, mask)

        if ragged and not has_free_masks(target):
            least = b.intrinsic("smin", rows, columns)
            with b.when(b.compare("sge", least, lanes)):
                block(False)
            with b.when(b.compare("slt", least, lanes)):
                block(True)
        else:
            block(ragged)
    return b.finish()


def _transposed(b: Builder, vectors: list[Value]) -> list[Value]:
    vectors, bit = list(vectors), 1
    while bit < len(vectors):
        for row in range(len(vectors)):
            if not row & bit:
                pair = transposition_round(b, vectors[row], vectors[row + bit], bit)
                vectors[row], vectors[row + bit] = pair
        bit *= 2
    return vectors
