"""Decides which nodes are roots: computed once, in a pass. What reads any other recomputes it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from weavepy.compiler import ops
from weavepy.compiler.graph import Kind, Node, topological_order
from weavepy.compiler.graph.views import is_sparse, only_moves, under_views
from weavepy.compiler.plan.lowerings import ALWAYS_STORED
from weavepy.compiler.symbolic import least, most
from weavepy.compiler.tuning import Tuning

# Costs are in vector instructions per element.
LOAD_COST = 2
RESHAPE_COST = 4  # free at run time; the charge bounds how deep views can nest
MAX_ROOT_COST = 250  # LLVM's time grows faster than a kernel's length
# However little a use reads, it repeats the code.
LEAST_USE = 0.25
SINGLE_USE = 1.3
# What is this many times larger than its inputs is recomputed rather than stored.
EXPANSION_RATIO = 8
TINY_ELEMENTS = 256


class Cone(NamedTuple):
    """What computing a node from memory takes."""

    cost: int
    aligned: frozenset[Node]  # read at the node's own index
    moved: frozenset[Node]  # read through a view
    largest: int  # the elements in the largest array read


class _Use(NamedTuple):
    """How a node is read."""

    users: set[Node]
    computations: float  # that read it, looking through views
    largest: int  # the elements in the largest such read
    across_rows: bool  # it would have to be stored in main memory


_NOTHING: frozenset[Node] = frozenset()


def find_roots(
    wanted: Collection[Node], updates: Collection[int], tuning: Tuning
) -> tuple[dict[Node, Cone], dict[Node, Node]]:
    """The roots, inputs first, each with its cone; and the lineage: see `_lineage`."""
    order = topological_order(wanted)
    users: dict[Node, set[Node]] = defaultdict(set)
    for node in order:
        for source in node.inputs:
            users[source].add(node)
    lineage = _lineage(order, users, updates)
    uses, repeats = _count_uses(order, users)
    forced = {*wanted, *_computed_factors(order), *_written_tables(order)}
    forced |= {*_padded_epilogues(order, uses, tuning)}
    forced |= {n for n in lineage if n.kind is Kind.PLACE and not _is_mid_run(n, users[n])}
    across_rows = _reduced_across_rows(order, tuning)
    roots: dict[Node, Cone] = {}
    seen: dict[Node, Cone] = {}
    for node in order:
        cone = _cone(node, [seen[source] for source in dict.fromkeys(node.inputs)], tuning)
        use = _Use(users[node], uses[node], repeats[node], node in across_rows)
        if node in forced or _is_worth_storing(node, cone, use, tuning):
            roots[node] = cone
            cone = _in_memory(node)
        seen[node] = cone
    return roots, lineage


def _lineage(
    order: list[Node], users: dict[Node, set[Node]], updates: Collection[int]
) -> dict[Node, Node]:
    """The arrays that a few small writes have made from one in memory, each with that first one.

    They can all have its memory in turn.
    """
    first: dict[Node, Node] = {}
    touched: Counter[Node] = Counter()
    for node in order:
        base = node.inputs[0] if node.inputs else node
        if node.kind is Kind.SCATTER or (node.kind is Kind.PARAMETER and node.attr in updates):
            first[node] = first.get(base, node)
        elif base in first and only_moves(node) and node.size == base.size:
            first[node] = first[base]
        elif base in first and node.kind is Kind.PLACE:
            touched[node] = touched[base] * _is_mid_run(base, users[base]) + node.inputs[1].size
            if is_sparse(touched[node], node):
                first[node] = first[base]
    return first


def _computed_factors(order: list[Node]) -> Iterator[Node]:
    """A contraction reads memory. As roots, its factors can be the epilogues of earlier ones."""
    for node in order:
        for factor in node.inputs if node.kind in (Kind.CONTRACT, Kind.CALL) else ():
            while factor.kind in (Kind.VIEW, Kind.RESHAPE) and factor.inputs[0].size <= factor.size:
                factor = factor.inputs[0]
            if factor.kind is Kind.MAP:
                yield factor


def _padded_epilogues(order: list[Node], uses: dict[Node, float], tuning: Tuning) -> Iterator[Node]:
    """Elementwise work between a product and the padding of a large grouped convolution.

    As a root it is the first one's epilogue. The padding is then a plain copy, whose images and
    channels make one loop, and so can share tiles with the second. One image needs no such help.
    """
    for node in order:
        is_batched = node.kind is Kind.CONTRACT and node.attr[0]
        for padded in map(under_views, node.inputs if is_batched else ()):
            if (
                padded.kind is Kind.PLACE
                and padded.shape[0] > 1
                and padded.size * padded.dtype.itemsize >= tuning.shared_product_bytes
                and (work := _main_source(padded, Kind.PLACE)).kind is Kind.MAP
                and (product := _main_source(work, Kind.MAP)).kind is Kind.CONTRACT
                and product.dtype == work.dtype
                and uses[product] <= SINGLE_USE
            ):
                yield work


def _main_source(node: Node, through: Kind) -> Node:
    """The largest node that it reads by way of views and nodes of this kind."""
    found, seen = [node], {node}
    for each in found:
        for source in map(under_views, each.inputs if each.kind is through else ()):
            if source not in seen:
                seen.add(source)
                found.append(source)
    return max((x for x in found if x.kind is not through), key=lambda x: x.size)


def _written_tables(order: list[Node]) -> Iterator[Node]:
    """A gather reads memory. As a root, a table that is written to can have that done in place."""
    bases = {node.inputs[0] for node in order if node.kind in (Kind.PLACE, Kind.SCATTER)}
    for node in order:
        if node.kind is Kind.GATHER:
            table = node.inputs[0]
            while only_moves(table) and table.inputs[0].size <= table.size:
                table = table.inputs[0]
            if table.kind is Kind.PLACE or (table.kind is Kind.MAP and table in bases):
                yield table


def _is_mid_run(node: Node, users: set[Node]) -> bool:
    """Whether all that follows this write to a box is another. One pass does the whole run."""
    return len(users) == 1 and all(
        user.kind is Kind.PLACE and user.inputs[0] is node is not user.inputs[1] for user in users
    )


def _reduced_across_rows(order: list[Node], tuning: Tuning) -> set[Node]:
    """Huge nodes that feed a reduction over the first axis. Tiles rarely keep those in cache."""
    found: set[Node] = set()
    for node in reversed(order):
        if node.kind is Kind.REDUCE:
            feeds = math.prod(node.shape[: node.attr[1][0]]) == 1
        else:
            feeds = node in found and node.kind in (Kind.MAP, Kind.VIEW, Kind.RESHAPE)
        found.update(
            source for source in node.inputs if feeds and source.size >= tuning.huge_elements
        )
    return found


def _count_uses(
    order: list[Node], users: dict[Node, set[Node]]
) -> tuple[dict[Node, float], Counter[Node]]:
    """How many computations read each node, looking through views, and the largest such read.

    One that reads a part of the node counts as that share of a use.
    """
    uses: dict[Node, float] = defaultdict(float)
    repeats: Counter[Node] = Counter()
    for node in reversed(order):
        for user in users[node]:
            if user.kind in (Kind.VIEW, Kind.RESHAPE):
                uses[node] += uses[user] * least(most(user.size / most(node.size, 1), LEAST_USE), 1)
                repeats[node] = most(repeats[node], repeats[user], user.size)
            else:
                uses[node] += 1
    return uses, repeats


def _in_memory(node: Node) -> Cone:
    return Cone(LOAD_COST if node.size > 1 else 0, frozenset([node]), _NOTHING, node.size)


def _cone(node: Node, sources: list[Cone], tuning: Tuning) -> Cone:
    if node.kind in (Kind.PARAMETER, Kind.LITERAL):
        return _in_memory(node)
    if not sources:
        return Cone(int(node.kind is Kind.IOTA), _NOTHING, _NOTHING, node.size)
    cost = sum(source.cost for source in sources)
    aligned = _NOTHING.union(*(source.aligned for source in sources))
    moved = _NOTHING.union(*(source.moved for source in sources))
    largest = most(*(source.largest for source in sources))
    if node.kind is Kind.MAP:
        # Scalars are computed outside the loops, but they still lengthen the kernel.
        own = 1 if node.size == 1 else max(ops.op_of(node).cost, 1)
        return Cone(cost + own, aligned, moved, largest)
    if node.kind is Kind.REDUCE:
        return Cone(cost + 1, aligned, moved, largest)
    own = {Kind.GATHER: tuning.gather_cost, Kind.RESHAPE: RESHAPE_COST, Kind.PLACE: 1}.get(
        node.kind, 0
    )
    return Cone(cost + own, _NOTHING, moved | aligned, largest)


def _is_worth_storing(node: Node, cone: Cone, use: _Use, tuning: Tuning) -> bool:
    users, uses, repeat, across_rows = use
    if node.kind in ALWAYS_STORED:
        return True
    if node.kind is Kind.VIEW or not node.inputs:
        return False
    if node.kind is Kind.PLACE:
        if _is_mid_run(node, users):
            return False
        if node.size < tuning.inline_place_elements:
            return True
    if cone.cost > MAX_ROOT_COST:
        return True
    if node.kind is Kind.RESHAPE:
        return False
    if cone.cost > tuning.recompute_cost and any(
        user.kind in (Kind.SCAN, Kind.SCATTER) for user in users
    ):
        return True  # those may run one element at a time
    # Sizes are asked last, so that only those that decide leave a guard.
    is_costly = cone.cost > tuning.recompute_cost
    is_reused = is_costly and uses > SINGLE_USE
    is_reused = is_reused and not (across_rows and cone.cost <= tuning.memory_cost)
    if is_costly:
        is_worth = is_reused or repeat > node.size > 1
    else:
        is_spread = cone.cost > tuning.broadcast_cost and repeat >= 2 * node.size > 2
        is_worth = is_spread and repeat >= TINY_ELEMENTS
    if not is_worth or (is_reused and cone.cost > MAX_ROOT_COST // 2):
        return is_worth
    return node.size <= EXPANSION_RATIO * cone.largest or node.size <= tuning.large_elements
