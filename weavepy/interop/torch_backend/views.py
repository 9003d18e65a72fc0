"""Shortens the chains of views that PyTorch makes of a part's results, as each link is a call."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from weavepy.interop.torch_backend.layouts import dense_order
from weavepy.interop.torch_backend.support import value_of


def shorten_views(graph: Graph, results: Collection[Node], free: Collection[Node]) -> None:
    """A result lies in memory as its fake value does, so any view of it is one `as_strided`."""
    roots = {node: node for node in results if _geometry(node) and dense_order(value_of(node))}
    views = []
    for node in graph.nodes:
        if node in free and node.args and isinstance(node.args[0], Node) and node.args[0] in roots:
            roots[node] = roots[node.args[0]]
            views.append(node)
    shortened = []
    for node in reversed(views):
        if not node.users:
            graph.erase_node(node)
        elif (geometry := _geometry(node)) and _shares_memory(node, roots[node]):
            node.target, node.args, node.kwargs = torch.as_strided, (roots[node], *geometry), {}
            shortened.append(node)
    for node in shortened:
        if len(roots[node].users) == 1 and _geometry(node) == _geometry(roots[node]):
            node.replace_all_uses_with(roots[node])
            graph.erase_node(node)


def _geometry(node: Node) -> Any:
    """None unless it is a tensor whose sizes are all plain numbers."""
    if not torch.is_tensor(value := value_of(node)):
        return None
    shape, strides, offset = tuple(value.shape), value.stride(), value.storage_offset()
    is_fixed = all(type(number) is int for number in (*shape, *strides, offset))
    return (shape, strides, offset) if is_fixed else None


def _shares_memory(view: Node, root: Node) -> bool:
    whole = value_of(root)
    return not whole.storage_offset() and torch._C._is_alias_of(value_of(view), whole)
