"""What each pass of planning promises the next, beyond the rules of every graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from weavepy.compiler.graph import Graph, Kind, Node, topological_order
from weavepy.compiler.graph.shapes import SHAPE_RULES, Miscompiled, require, type_of
from weavepy.compiler.kernels.body import GATHER, INDEX, LOAD
from weavepy.compiler.plan.bands.band import crosses_rows
from weavepy.compiler.plan.fusion import Cluster
from weavepy.compiler.plan.lowerings import ALWAYS_STORED, LOWERINGS, Route
from weavepy.compiler.plan.nest import Nest
from weavepy.compiler.plan.schedule import Checkpoint
from weavepy.compiler.program import Storage
from weavepy.compiler.verify.graphs import verify_graph, verify_op
from weavepy.compiler.verify.programs import verify_program


def _simplified(graph: Graph) -> None:
    for node in topological_order(graph.roots()):
        is_inlined = LOWERINGS[node.kind] in (Route.INLINED, Route.BAND)
        if is_inlined or (node.kind in ALWAYS_STORED and not node.size):
            raise Miscompiled(f"{node!r} is left")


def _bands(graph: Graph) -> None:
    for node in topological_order(graph.roots()):
        if node.kind is Kind.CALL:
            band = node.attr
            verify_graph(Graph([*band.results, *filter(None, [band.doubts])]))
            wanted = [((*band.batch, *x.shape), x.dtype) for x in band.parameters]
            require(list(map(type_of, node.inputs)) == wanted, "a band has the wrong arguments")
            inner = topological_order(source for x in band.results for source in x.inputs)
            require(not any(map(crosses_rows, inner)), "a band reads a sum over other bands")
        elif node.kind is Kind.RESULT:
            band = node.inputs[0].attr
            result = band.results[node.attr]
            shape = (*band.batch, *[band.parts] * crosses_rows(result), *result.shape)
            require(type_of(node) == (shape, result.dtype), "a band has the wrong result")
        else:
            is_right = SHAPE_RULES[node.kind](node, *node.inputs) == type_of(node)
            require(is_right, f"{node!r} does not fit its inputs")


def _clusters(clusters: Sequence[Cluster], wanted: Collection[Node]) -> None:
    roots = {root for cluster in clusters for root in cluster.members}
    stored = {node for node in topological_order(wanted) if node.kind in ALWAYS_STORED}
    require(roots >= {*wanted, *stored}, "a node that has to be stored is in no pass")
    require(len(roots) == sum(len(each.members) for each in clusters), "a node is in two passes")
    done: set[Node] = set()
    for number, cluster in enumerate(clusters, 1):
        members = cluster.members
        sources = [source for root in members for source in root.inputs]
        read = roots.intersection(topological_order(sources, roots.__contains__)) - {*members}
        require(read <= cluster.reads, f"pass {number} does not list all that it reads")
        require(read <= done, f"pass {number} runs before what it reads")
        spaces = {(x.inputs[0] if x.kind is Kind.REDUCE else x).shape for x in members}
        axes = {x.attr[1] for x in members if x.kind is Kind.REDUCE}
        require(len(spaces) == 1 and len(axes) < 2, f"the nodes of pass {number} need other loops")
        done.update(members)


def _nests(passes: Sequence[object]) -> None:
    for item in passes:
        if isinstance(item, Checkpoint):
            _nests(item.undo)
        elif isinstance(item, Nest):
            _nest(item)


def _nest(nest: Nest) -> None:
    ranks = {len(x) for x in (nest.serial, *(operand.strides for operand in nest.operands))}
    require(ranks == {len(nest.extents)}, "an operand of a nest has no stride for some loop")
    for operand in nest.operands:
        # A parameter may lie anywhere about its address.
        if operand.buffer and operand.buffer.storage is not Storage.PARAMETER:
            low, high = operand.span(nest.extents)
            require(low >= 0 and high <= operand.buffer.nbytes, "a nest reaches outside a buffer")
    for position, step in enumerate(nest.body):
        require(all(0 <= arg < position for arg in step.args), "a value is used before it is made")
        if step.op in (LOAD, INDEX, GATHER):
            operand = nest.operands[step.data]
            is_fit = (operand.dtype, len(operand.indexed)) == (step.dtype, len(step.args))
            require(is_fit, "a load does not fit its operand")
        elif step.args:
            verify_op(step.op, [nest.body[arg].dtype for arg in step.args], step.dtype)
    require(nest.results and all(x.buffer for x in nest.written()), "a nest writes nowhere")


INVARIANTS: dict[str, Callable[..., None]] = {
    "simplify": _simplified,
    "bands": _bands,
    "fusion": _clusters,
    "lowering": _nests,
    "scheduling": verify_program,
}
