"""Everything that the planner takes to be true of the machine.

Limits on the size of kernels or of searches, and bounds on rounding errors, are not here: they
stand beside the code that they bound.

Whatever decides the order of a sum depends on the CPU target alone, so that results keep their bits
from one machine of that kind to the next. `cores` and the target's own cache sizes do not.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from weavepy.compiler.llvm.target import DotUnit, Target, current_target
from weavepy.runtime.limits import get_num_threads


class Tuning(NamedTuple):
    """A cost is a number of vector instructions. Other fields end in their unit."""

    target: Target
    cores: int  # a product or a scatter has at least a few tiles for each
    l2_bytes: int  # what is usual for the target, whatever this machine has
    multiply_adds_per_cycle: int
    follows_rows: bool  # its prefetchers do so well that a thin product's own only slow it
    dot_unit: DotUnit  # looked for only if the function has bfloat16 and a product
    l1_bytes: int = 32 << 10

    # Rates of one core.
    ns_per_instruction: float = 0.11
    cycles_per_ns: float = 3.0
    near_bytes_per_ns: float = 80  # from L2
    far_bytes_per_ns: float = 36  # from beyond it

    # Storing a node or computing it again. Each cost is for one element.
    gather_cost: int = 16
    recompute_cost: int = 9  # up to here, computing twice beats storing
    memory_cost: int = 40  # the same, where storing means main memory
    broadcast_cost: int = 4  # up to here, computing once for each repeat beats storing
    large_elements: int = 1 << 16  # an expansion to this size is too large to store
    huge_elements: int = 1 << 21  # an array of this size is taken to lie in main memory
    one_pass_elements: int = 1 << 23  # below, a variance is quicker in two passes than in float64
    inline_place_elements: int = 1 << 14  # from here, a kernel for each box beats a copy
    private_scatter_terms: int = 1 << 15  # from here, private copies of a target pay for threads
    private_scatter_ratio: int = 16  # the least terms for each element of such a copy

    # Laying loops over lanes.
    row_cost: int = 6  # to start the vector loop
    horizontal_cost: int = 14  # to combine the lanes of a total
    lane_by_lane_cost: int = 4  # for each lane of a gather or a scatter
    transpose_cost: int = 8  # for each vector of a transposition in registers
    extra_pass_cost: int = 600  # to start one more kernel and step
    repack_reuse: int = 4  # the reads of each element that pay for a dense copy
    widen_reuse: int = 16  # the same, for a copy that repeats it along a short row
    short_run_elements: int = 256  # a shorter row is worth joining to the next, or reducing later
    many_rows: int = 16  # from here, whole rows are reduced before their short runs
    branch_cost: int = 16  # from here, work that no lane needs is worth a test and a jump

    # Tiles.
    min_tile_ns: float = 1500  # less is not worth handing to another thread
    tile_growth_ns: float = 100  # a tile takes sqrt(this * the pass): number and length both grow
    longest_tile_ns: float = 4e6  # so that Ctrl-C is seen soon
    enough_tiles: int = 8  # with fewer, a reduced axis is cut too
    many_tiles: int = 40  # a pass that is worth more than this should keep many cores busy
    min_split_terms: int = 128  # in each part of such an axis, so that partial results stay small
    run_elements: int = 1024  # prefetchers need runs about this long
    totals_elements: int = 4096  # running totals across the lanes that stay in L1
    memory_bytes: int = 1 << 24  # from here tiles follow main memory, which only Zen 4 has rewarded
    patch_lanes: int = 128  # where operands disagree on the layout, a tile is this wide
    patch_rows: int = 32  # and at least this high, so that each uses whole cache lines
    patch_bytes: int = 1 << 17  # scratch for its transposed operands; half as much needs no patch

    # Long scans, and scatters on many cores.
    link_elements: int = 1 << 14  # in a tile of a scan: a few such stay in L2 for a second look
    link_steps: int = 32  # the least along the scan, so that its carries stay small
    scan_rows: int = 64  # so many are enough to share whole
    dealing_cores: int = 4  # for each tile that a scatter has, before dealing its terms pays
    dealing_terms: int = 1 << 17  # with fewer, two more steps cost more than they save
    dealt_run_terms: int = 512  # the least in a run, so that each owner gets a few

    # Stages that share a tile.
    tile_bytes: int = 96 << 10  # what a tile should touch, to stay in L2 beside the streams
    max_tile_bytes: int = 768 << 10  # with more, stages gain nothing from sharing
    min_run_bytes: int = 1024  # of each row of an argument, or prefetchers lose track
    partial_ratio: int = 32  # a tile touches this many times the bytes of its partial results
    shared_sum_bytes: int = 64 << 10  # a sum over the rows joins only if it reads this much
    shared_product_bytes: int = 1 << 22  # to keep this much out of memory, a product may join
    product_rows: int = 128  # it then wants this many: each tile reads all of the other factor

    # Wide products that are made a band of rows at a time, and never stored.
    banded_bytes: int = 1 << 22  # a smaller one is stored
    band_rows: int = 96  # whole patches on every target, as is half of it in columns
    band_ratio: int = 2  # of its sides to its depth, and to the width of its sums; twice, unmasked
    band_depth: int = 256  # the most of either, since a band reads all of the other factor
    repeated_depth: int = 160  # the terms that are quicker to sum again than to store and load
    repeated_elements: int = 1 << 22  # in a square of its shorter side, for that to pay unmasked
    vast_bytes: int = 1 << 28  # from here memory comes first, even if bands are slower
    band_chains: int = 16  # sums across the bands have partial results, until so many can run

    # Prefetches and streaming stores, which change no result.
    ahead_bytes: int = 4096  # covers the latency of memory; shared out among rows in flight
    stream_bytes: int = 2048  # the least run that is a stream of its own, to read or to write
    streams: int = 8  # as many as a prefetcher follows

    # Products in tiles of their own.
    least_matrix_elements: int = 1 << 16  # times a vector, a smaller one is a fused reduction
    least_matrix_side: int = 8  # and so is a narrower one
    least_window_terms: int = 1 << 12  # from here, a convolution gets a product's kernel
    split_results: int = 1 << 16  # with fewer, a long sum is split so that threads can share it,
    most_splits: int = 16  # into up to this many parts
    symmetric_rows: int = 128  # from here, it pays to compute half of a Gram matrix and mirror it,
    symmetric_terms: int = 64  # if its sums are this long
    loads_per_cycle: int = 2
    multiply_add_cycles: int = 4  # from one term of a sum to the next
    patch_cycles: int = 25  # to find the rows of a patch, and to leave its loop
    run_start_bytes: int = 256  # what each run of far memory loses before prefetchers follow it
    crowded_start_bytes: int = 0  # the same, if more, for runs a multiple of 4 KiB apart
    packing_ahead_vectors: int = 48  # how far ahead a packing copy asks for its data
    parallel_cycles: int = 8000  # below this, a second thread costs more than it saves
    call_cycles: int = 40
    tile_cycles: int = 400
    step_cycles: int = 2500
    resident_bytes: int = 32 << 10  # so much of a factor stays in L1 while the other passes by
    l2_load_cycles: float = 0.3  # what a vector from L2 costs beyond one from L1
    panel_load_cycles: float = 0.3  # the same, from a panel
    skipping_load_cycles: float = 0  # what it costs on top, if it is a part of a longer row
    masked_load_cycles: float = 0  # what a mask adds to the load of a vector
    handover_bytes: int = 128 << 10  # a core is slow to get this much of what another just wrote
    handover_bytes_per_cycle: float = 2
    unhidden_share: float = 1 / 8  # of the time for far data, which arithmetic fails to hide
    largest_temporary_bytes: int = 32 << 20  # for a packed factor, or the parts of a long sum


_changes: ContextVar[dict[str, Any]] = ContextVar("weavepy_tuning")


def current_tuning(find_unit: Callable[[Target], DotUnit] | None = None) -> Tuning:
    target, changes = current_target(), _changes.get({})
    usual = Tuning(
        target,
        cores=min(get_num_threads(), os.cpu_count() or 1),
        l2_bytes=(1024 if target.name == "avx512" else 512) << 10,
        # Zen 4 runs a 512-bit instruction as two halves.
        multiply_adds_per_cycle=1 if target.cpu == "znver4" or not target.has_fma else 2,
        follows_rows=target.cpu == "znver5",
        dot_unit=find_unit(target) if find_unit and "dot_unit" not in changes else DotUnit.NONE,
    )
    if target.name == "avx2":  # Its steps are short, so they hide less of what loads wait for.
        usual = usual._replace(
            resident_bytes=24 << 10,
            panel_load_cycles=0.15,
            unhidden_share=1 / 3,
            skipping_load_cycles=0.5,
            masked_load_cycles=3,
            crowded_start_bytes=1024,
        )
    return usual._replace(**changes)


@contextmanager
def tuned(**changes: Any) -> Iterator[None]:
    """Functions that are compiled inside get these fields, for tests and experiments."""
    token = _changes.set(_changes.get({}) | changes)
    try:
        yield
    finally:
        _changes.reset(token)
