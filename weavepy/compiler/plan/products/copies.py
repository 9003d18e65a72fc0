"""Elementwise work inside a product's tile: packing factors, and finishing sums.

Packing from a sliding-window view is the im2col of a convolution, one cache block at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from weavepy.compiler.llvm import Target
from weavepy.compiler.plan.caching import Hints
from weavepy.compiler.plan.emit import emit
from weavepy.compiler.plan.nest import Nest, Operand, transfer
from weavepy.compiler.plan.products.geometry import Loop, Span, address, loops_over
from weavepy.compiler.plan.tiling import Block, ceil_div
from weavepy.compiler.plan.transposing import transposition
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.plan.vectorise import along_last_loop
from weavepy.compiler.program import Call, Storage, Word

# How many vectors ahead a copy asks for its data.
_PREFETCH_VECTORS = 48


def copy_nest(tuning: Tuning, spans: Sequence[Span], to: Operand, source: Operand) -> Nest:
    """With a loop for each of the problem's axes. Those that are not in `spans` have extent 1."""
    sizes = {span.axis.name: span.size for span in spans}
    extents = tuple(sizes.get(name, 1) for name in range(len(to.strides)))
    return transfer(tuning, extents, [False] * len(extents), [("", source, to)])


def tile_call(nest: Nest, spans: Sequence[Span], grid: Sequence[int]) -> Call:
    """Runs a nest of one store over the spans. Its operands have a stride for each axis."""
    loops, transposes = _arrange(spans, grid, nest.operands, nest.is_copy)
    starts = [address(operand, spans, grid) for operand in nest.operands]
    block = Block(tuple(grid), [loop.trips for loop in loops], starts)
    operands = tuple(
        operand._replace(strides=tuple(loop.strides[number] for loop in loops))
        for number, operand in enumerate(nest.operands)
    )
    if transposes:
        return transposition(nest.tuning, operands[0], operands[1], block, range(len(loops)))
    extents = tuple(loop.size for loop in loops)
    nest = replace(nest, extents=extents, serial=(False,) * len(loops), operands=operands)
    ahead = _prefetch_distance(loops, nest.tuning.target.lanes(operands[0].dtype))
    is_far = nest.is_copy and not _in_scratch(operands[0])
    return emit(along_last_loop(nest), block, Hints({0: ahead} if is_far else {}, None))


def is_transposition(spans: Sequence[Span], to: Operand, source: Operand) -> bool:
    return _arrange([span._replace(grid_axis=None) for span in spans], (), [source, to], True)[1]


def copy_cycles(target: Target, spans: Sequence[Span], to: Operand, source: Operand) -> float:
    """An estimate for each element of a copy within the cache. No span is on a grid."""
    loops, transposes = _arrange(spans, (), [source, to], may_transpose=True)
    lanes, inner = target.lanes(to.dtype), loops[-1]
    vectors = ceil_div(inner.size, lanes)
    if transposes:
        blocks = vectors * ceil_div(loops[-2].size, lanes)
        return blocks * (4 * lanes + 10) / (inner.size * loops[-2].size)
    is_strided = any(_is_strided(stride, to.dtype.itemsize) for stride in inner.strides)
    # Ragged runs end in a mask, and put the vectors after them across cache lines.
    each = 3 * lanes if is_strided else 5 if inner.size % lanes else 2.5
    return (vectors * each + 4) / inner.size


def _is_strided(stride: int, size: int) -> bool:
    return stride not in (0, size, 2 * size)


def _in_scratch(operand: Operand) -> bool:
    return operand.buffer is not None and operand.buffer.storage is Storage.SCRATCH


def _arrange(
    spans: Sequence[Span], grid: Sequence[int], arrays: Sequence[Operand], may_transpose: bool
) -> tuple[list[Loop], bool]:
    """Orders the loops: the last array's densest is innermost, and the rest follow memory."""
    source, to = arrays[0], arrays[-1]
    size = to.dtype.itemsize
    spans = sorted(spans, key=lambda span: (-abs(to.strides[span.axis.name]), span.size))
    loops = loops_over(spans, arrays, grid)
    moving = [loop for loop in loops if loop.size > 1]
    inner = [moving[-1] if moving else Loop(Word(1), 1, (0,) * len(arrays))]
    outer = [loop for loop in loops if loop is not inner[0]]
    across = [loop for loop in outer if loop.strides[0] == size and loop.size > 1]
    is_across = inner[0].strides[-1] == size and _is_strided(inner[0].strides[0], size)
    if may_transpose and across and is_across:
        inner.insert(0, max(across, key=lambda loop: loop.size))
        outer = [loop for loop in outer if loop is not inner[0]]
    if not _in_scratch(source):
        outer.sort(key=lambda loop: (-abs(loop.strides[0]), loop.size))
    return outer + inner, len(inner) == 2


def _prefetch_distance(loops: Sequence[Loop], lanes: int) -> int:
    """Bytes from a vector of the first array to one that comes soon after."""
    vectors = ceil_div(loops[-1].size, lanes)
    stride, count = loops[-1].strides[0], _PREFETCH_VECTORS * lanes
    for loop in reversed(loops[:-1]):
        if loop.size > 1 and vectors <= 2 * _PREFETCH_VECTORS:
            stride, count = loop.strides[0], ceil_div(_PREFETCH_VECTORS, vectors)
            vectors *= loop.size
    return stride * count
