"""A tuning under which small arrays take the paths that are meant for large ones."""

from weavepy.compiler.llvm.target import current_target
from weavepy.compiler.tuning import tuned


def lowered_thresholds():
    return tuned(
        target=current_target()._replace(l2_bytes=64, l3_bytes=256),
        inline_place_elements=1,
        large_elements=16,
        huge_elements=64,
        recompute_cost=3,
        private_scatter_terms=8,
        private_scatter_ratio=1,
        extra_pass_cost=1,
        many_rows=2,
        widen_reuse=2,
        min_tile_ns=20,
        tile_growth_ns=2,
        run_elements=4,
        totals_elements=128,
        min_split_terms=2,
        enough_tiles=2,
        link_elements=4,
        link_steps=2,
        cores=64,
        dealing_terms=4,
        dealt_run_terms=2,
        branch_cost=2,
        memory_bytes=1,
        patch_bytes=1024,
        min_run_bytes=1,
        partial_ratio=1,
        shared_sum_bytes=64,
        shared_product_bytes=1,
        product_rows=1,
        far_bytes_per_ns=0.01,
        stream_bytes=1,
    )
