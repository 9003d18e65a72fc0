"""The kernels of bfloat16 products: packing a factor into 32-bit words, and AMX's multiplication.

A word is one term widened to float32, or a *pair* of neighbouring terms, which is what the CPU's
dot-product instructions take.
"""

from __future__ import annotations

from functools import lru_cache

from weavepy.compiler.kernels.patterns import advance, first_lanes
from weavepy.compiler.kernels.transposition import transposed
from weavepy.compiler.llvm import Target
from weavepy.compiler.llvm.builder import Builder, Value

# An AMX register is a square of this many words, and a patch is two by two of them.
SIDE = 16
_ROW_BYTES = 4 * SIDE
SQUARE_BYTES = SIDE * _ROW_BYTES
# How far ahead a line of the source is prefetched.
_LEAD_BYTES = 256


@lru_cache(maxsize=32)
def packing_source(
    target: Target, pairs: bool, along_depth: bool, transposes: bool, panel: int
) -> str:
    """Converts a matrix a square at a time. A square is a vector's lanes of words each way.

    The source lies in dense lines, `along_depth` or across it. Past its edges are zeros.

    The words are the destination and the source; the lines, their length and their stride; and the
    destination's strides: for a square down the lines, for one along them, and for a row in one.
    Across the depth, `panel` squares lie side by side, and the stride is that of such panels.
    """
    b = Builder(target)
    to, source = b.pointer(0), b.pointer(1)
    lines, length, stride, to_down, to_along, to_row = map(b.word, range(2, 8))
    lanes = target.vector_bytes // 4
    height, width = lanes << (pairs and not along_depth), lanes << (pairs and along_depth)
    edge = b.variable(b.constant(0, "i16", height * width))
    with b.loop(0, lines, height) as line, b.loop(0, length, width) as at:
        start = advance(b, advance(b, source, line, stride), at, 2)
        lines_left, left = b.binary("sub", lines, line), b.binary("sub", length, at)
        is_edge = b.binary(
            "or", b.compare("slt", lines_left, height), b.compare("slt", left, width)
        )
        with b.when(is_edge), b.loop(0, height) as row:
            mask = first_lanes(b, b.select(b.compare("slt", row, lines_left), left, 0), width)
            part = b.load(advance(b, start, row, stride), "i16", width, mask)
            b.store(advance(b, edge, row, 2 * width), part)
        start, step = b.select(is_edge, edge, start), b.select(is_edge, 2 * width, stride)
        loaded = []
        for _ in range(height):
            loaded.append(b.load(start, "i16", width))
            b.prefetch(b.offset(start, _LEAD_BYTES))
            start = b.offset(start, step)
        words = _as_words(b, loaded, pairs, along_depth)
        squares = (b.binary("udiv", line, height), to_down), (b.binary("udiv", at, width), to_along)
        (across, to_panel), deep = squares if along_depth else squares[::-1]
        place = advance(b, advance(b, to, *deep), b.binary("udiv", across, panel), to_panel)
        place = advance(b, place, b.binary("urem", across, panel), target.vector_bytes)
        for vector in transposed(b, words) if transposes else words:
            b.store(place, vector)
            place = b.offset(place, to_row)
    return b.finish()


def _as_words(b: Builder, lines: list[Value], pairs: bool, along_depth: bool) -> list[Value]:
    if pairs and along_depth:
        return [b.reinterpret(line, "i32") for line in lines]
    if not pairs:
        return [b.binary("shl", b.convert("zext", line, "i32"), 16) for line in lines]
    lanes = lines[0].lanes
    picks = [lane + half for lane in range(lanes) for half in (0, lanes)]
    both = zip(lines[::2], lines[1::2], strict=True)
    return [b.reinterpret(b.shuffle(even, odd, picks), "i32") for even, odd in both]


@lru_cache(maxsize=4)
def amx_source(target: Target) -> str:
    """c (+)= a @ b, for factors that are packed in squares of pairs, in runs along the depth.

    The words are the three addresses, whether to add to `c`, the rows, the columns, the terms, the
    stride of a factor's runs, and that of the rows of `c`.
    """
    b = Builder(target)
    a, others, c = map(b.pointer, range(3))
    accumulates, rows, columns, terms, run_stride, c_row = map(b.word, range(3, 9))
    row_bytes = b.constant(_ROW_BYTES, "i64")

    def amx(name: str, *operands: Value | int) -> None:
        values = [x if isinstance(x, Value) else b.constant(x, "i8") for x in operands]
        b.call(f"llvm.x86.{name}", values, "void")

    def runs(factor: Value, first: Value, end: Value) -> list[Value]:
        """Past the edge there is no second run, so the first stands in for it."""
        start = advance(b, factor, b.binary("udiv", first, SIDE), run_stride)
        has_second = b.compare("slt", b.binary("add", first, SIDE), end)
        return [start, b.offset(start, b.select(has_second, run_stride, 0))]

    # The thread may be waiting inside another library, which gets its own configuration back.
    before = b.variable(b.constant(0, "i8", _ROW_BYTES))
    amx("sttilecfg", before)
    # Palette 1, and then the bytes in a row and the rows of each of the eight registers.
    shapes = [1, *[0] * 15, *[_ROW_BYTES, 0] * 8, *[0] * 16, *[SIDE] * 8, *[0] * 8]
    amx("ldtilecfg", b.variable(b.vector(shapes, "i8")))
    spill = b.variable(b.constant(0, "float", SIDE * SIDE))
    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    with b.loop(0, rows, 2 * SIDE) as row, b.loop(0, columns, 2 * SIDE) as column:
        a_runs, b_runs = runs(a, row, rows), runs(others, column, columns)
        for number in range(4):
            amx("tilezero", number)
        with b.loop(0, terms, 2 * SIDE) as term:
            along = b.binary("mul", term, SQUARE_BYTES // (2 * SIDE))
            for number, (i, j) in enumerate(corners):
                if not j:
                    amx("tileloadd64", 4 + i, b.offset(a_runs[i], along), row_bytes)
                if not i:  # With a hint that keeps it from pushing `a` out of L1.
                    amx("tileloaddt164", 6 + j, b.offset(b_runs[j], along), row_bytes)
                amx("tdpbf16ps", number, 4 + i, 6 + j)
        for number, (i, j) in enumerate(corners):
            top, first = b.binary("add", row, i * SIDE), b.binary("add", column, j * SIDE)
            place = advance(b, advance(b, c, top, c_row), first, 4)
            height = b.intrinsic("smin", b.binary("sub", rows, top), SIDE)
            width = b.binary("sub", columns, first)
            is_whole = b.compare("eq", b.intrinsic("smin", height, width), SIDE)
            is_direct = b.binary("and", is_whole, b.compare("eq", accumulates, 0))
            to = b.select(is_direct, place, spill), b.select(is_direct, c_row, row_bytes)
            amx("tilestored64", number, *to)
            mask = first_lanes(b, width, SIDE)
            kept = first_lanes(b, b.binary("mul", width, accumulates), SIDE)
            with b.loop(0, b.select(is_direct, 0, height)) as line:
                sums = b.load(advance(b, spill, line, _ROW_BYTES), "float", SIDE)
                pointer = advance(b, place, line, c_row)
                b.store(pointer, b.binary("fadd", sums, b.load(pointer, "float", SIDE, kept)), mask)
    amx("ldtilecfg", before)  # If there was none, it is zeros, which release the registers.
    return b.finish()
