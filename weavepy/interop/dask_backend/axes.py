"""How the axes of a node's inputs relate to its own."""

from __future__ import annotations

from weavepy.compiler.graph import Kind, Node, Shape

# For each axis of an input, the axis of the result that it runs along. Those from the result's
# rank on are *inner*: all of such an axis goes into each element of the result.
Links = tuple[int, ...]


def links_of(node: Node) -> list[Links]:
    """For each input of a node that computes, as opposed to one that moves elements."""
    rank, inputs = node.ndim, node.inputs
    same = tuple(range(rank))

    def inner(count: int) -> Links:
        return tuple(range(rank, rank + count))

    match node.kind:
        case Kind.REDUCE:
            axes = node.attr[1]
            return [tuple(rank + axes.index(a) if a in axes else a for a in same)]
        case Kind.GATHER:
            count, index_rank = len(inputs) - 1, inputs[1].ndim
            return [inner(count) + same[index_rank:], *[same[:index_rank]] * count]
        case Kind.SCATTER:
            count, terms = len(inputs) - 2, inner(inputs[2].ndim)
            return [same, terms + same[count:], *[terms] * count]
        case Kind.CONTRACT:
            batch, summed = node.attr
            rows_end = inputs[0].ndim - summed
            return [same[:rows_end] + inner(summed), same[:batch] + same[rows_end:] + inner(summed)]
    return [same] * len(inputs)


def movers(view: Node, axis: int) -> list[tuple[int, int]]:
    """The axes of a view that walk along this axis of its source, each with its step."""
    return [(own, move[axis]) for own, move in enumerate(view.attr.moves) if move[axis]]


def regrouped(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape makes of one another, without those of extent 1."""
    olds, news = (iter([a for a, n in enumerate(shape) if n != 1]) for shape in (old, new))
    groups = []
    for first in olds:
        before, after, had, has = [first], [], old[first], 1
        while had != has:
            if has < had:
                after.append(next(news))
                has *= new[after[-1]]
            else:
                before.append(next(olds))
                had *= old[before[-1]]
        groups.append((before, after))
    return groups
