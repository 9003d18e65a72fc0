"""What all kernels share: loads and stores of lanes at known offsets, masks, and edges of loops.

No load or store touches memory below the lowest active lane or above the highest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from weavepy.compiler.llvm.builder import BITS, Builder, Value


def load_lanes(
    b: Builder, pointer: Value, type: str, offsets: Sequence[int], mask: Value | None
) -> Value:
    """Lane i is read `offsets[i]` elements from `pointer`."""
    size, lanes = BITS[type] // 8, len(offsets)
    if _is_run(offsets):
        return b.load(b.offset(pointer, offsets[0] * size), type, lanes, mask)
    if mask is not None:
        return b.load(_addresses(b, pointer, offsets, size), type, lanes, mask)
    width = min(lanes, b.target.vector_bytes // max(size, 4))
    pieces = [offsets[first : first + width] for first in range(0, lanes, width)]
    return b.concatenate([_load_and_shuffle(b, pointer, type, piece) for piece in pieces])


def store_lanes(
    b: Builder, pointer: Value, value: Value, offsets: Sequence[int], mask: Value | None
) -> None:
    size = BITS[value.type] // 8
    if _is_run(offsets):
        b.store(b.offset(pointer, offsets[0] * size), value, mask)
    elif mask is None and b.target.has_cheap_masks:
        _shuffle_and_store(b, pointer, value, offsets)
    else:
        b.store(_addresses(b, pointer, offsets, size), value, mask)


def stream_lanes(b: Builder, pointer: Value, value: Value) -> None:
    """Writes whole, aligned cache lines without reading them first. End with `finish_streaming`."""
    b.statement(f"store {value.typed}, {pointer.typed}, align 64, !nontemporal !{{i32 1}}")


def finish_streaming(b: Builder) -> None:
    """Streamed stores are weakly ordered: the pool's release of the tile would not cover them."""
    b.call("llvm.x86.sse.sfence", [], "void")


def advance(b: Builder, pointer: Value, index: Value, stride: Value | int) -> Value:
    return b.offset(pointer, b.binary("mul", index, stride))


def first_lanes(b: Builder, count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes, for any count."""
    count = b.intrinsic("smax", b.intrinsic("smin", count, lanes), 0)
    limit = b.splat(b.convert("trunc", count, "i32"), lanes)
    return b.compare("slt", b.vector(range(lanes), "i32"), limit)


def first_set_lane(b: Builder, mask: Value) -> Value:
    """Of a mask in which some lane is set."""
    bits = b.emit(f"bitcast {mask.typed} to i{mask.lanes}", f"i{mask.lanes}")
    return b.call("llvm.cttz.i64", [b.convert("zext", bits, "i64"), b.constant(1, "i1")], "i64")


def clamped(b: Builder, first: Value, end: Value, count: int) -> list[Value]:
    """`count` indices from `first`. Those that would reach `end` repeat the one before it."""
    last = b.binary("sub", end, 1)
    return [first, *(b.intrinsic("smin", b.binary("add", first, n), last) for n in range(1, count))]


@contextmanager
def blocks(b: Builder, extent: Value, size: Value | int | None) -> Iterator[tuple[Value, Value]]:
    """A loop over the start and stop of each block of a range. With no size it is one block."""
    if size is None:
        yield b.constant(0, "i64"), extent
    else:
        with b.loop(0, extent, size) as start:
            yield start, b.intrinsic("smin", b.binary("add", start, size), extent)


def transposition_round(b: Builder, first: Value, second: Value, bit: int) -> tuple[Value, Value]:
    """Exchanges the choice between two vectors with one bit of the lane number."""
    lanes = first.lanes
    low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
    high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
    return b.shuffle(first, second, low), b.shuffle(first, second, high)


def _is_run(offsets: Sequence[int]) -> bool:
    return all(offset == offsets[0] + lane for lane, offset in enumerate(offsets))


def _addresses(b: Builder, pointer: Value, offsets: Sequence[int], size: int) -> Value:
    return b.offset(pointer, b.vector([offset * size for offset in offsets], "i32"))


def _windows(offsets: Sequence[int], width: int) -> list[int]:
    """The starts of runs of `width` elements that cover `offsets` and stay within their span."""
    last_start = max(offsets) - width + 1
    starts: list[int] = []
    for offset in sorted(offsets):
        if not starts or offset >= starts[-1] + width:
            starts.append(min(offset, last_start))
    return starts


def _load_and_shuffle(b: Builder, pointer: Value, type: str, offsets: Sequence[int]) -> Value:
    """Reading the gaps too and dropping them is several times as fast as a gather."""
    size, lanes = BITS[type] // 8, len(offsets)
    low = min(offsets)
    span = max(offsets) - low + 1
    if span <= lanes:
        run = b.load(b.offset(pointer, low * size), type, span)
        return b.shuffle(run, None, [offset - low for offset in offsets])
    first, *others = _windows(offsets, lanes)
    result = b.load(b.offset(pointer, first * size), type, lanes)
    picks = [offset - first if offset < first + lanes else -1 for offset in offsets]
    for start in others:
        run = b.load(b.offset(pointer, start * size), type, lanes)
        for lane, offset in enumerate(offsets):
            if picks[lane] < 0 and offset < start + lanes:
                picks[lane] = lanes + offset - start
        result = b.shuffle(result, run, picks)
        picks = [lane if pick >= 0 else -1 for lane, pick in enumerate(picks)]
    return result


def _shuffle_and_store(b: Builder, pointer: Value, value: Value, offsets: Sequence[int]) -> None:
    """The gaps are masked off, not rewritten: another thread may own them."""
    size = BITS[value.type] // 8
    width = min(value.lanes, b.target.vector_bytes // size)
    # LLVM can rewrite for ever if it sees these shuffles together with those of a load.
    value = b.emit(f"freeze {value.typed}", value.type, value.lanes)
    lane_at = {offset: lane for lane, offset in enumerate(offsets)}
    for start in _windows(offsets, width):
        picks = [lane_at.get(start + position, -1) for position in range(width)]
        mask = b.vector([pick >= 0 for pick in picks], "i1")
        b.store(b.offset(pointer, start * size), b.shuffle(value, None, picks), mask)
