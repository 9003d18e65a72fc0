"""Runs an ATen graph: its parts as fused functions on the tensors' memory, the rest in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from weavepy.interop.torch_backend import support
from weavepy.interop.torch_backend.layouts import inverse, laid_out, memory_order
from weavepy.interop.torch_backend.partition import partition
from weavepy.interop.torch_backend.tracing import Tracing
from weavepy.interop.torch_tensors import tensor_of, values_of
from weavepy.runtime.limits import get_num_threads, threads

Report = Callable[[str, str], object]
_NUMBERS = int, float


def runner(module: GraphModule, report: Report) -> Any:
    """Reports each op that PyTorch will run, once for each reason."""
    reasons = {x: support.obstacle(x) for x in module.graph.nodes if _is_call(x)}
    for op, reason in dict.fromkeys((x.target, reason) for x, reason in reasons.items()):
        if reason and isinstance(op, torch._ops.OperatorBase):
            report(str(op), reason)
    return _with_parts(module, module.graph, [x for x in reasons if not reasons[x]], report)


def _is_call(node: Node) -> bool:
    return node.op == "call_function" and not support.is_item(node)


def _with_parts(root: Any, graph: Graph, calls: Collection[Node], report: Report) -> Any:
    fused = {*calls, *(user for x in calls for user in x.users if support.is_item(user))}
    return GraphModule(root, partition(graph, fused, lambda part: Part(part, report).call)).forward


class Part:
    """One fused function. A call that fails has written nothing, so PyTorch can take it over."""

    def __init__(self, graph: Graph, report: Report) -> None:
        self._graph, self._report = graph, report
        self._tracing = Tracing(graph)
        self._fused = self._tracing.fused()
        results = graph.find_nodes(op="output")[0].args[0]
        self._orders = [memory_order(support.value_of(node)) for node in results]
        self._axes = [None if x == tuple(sorted(x)) else inverse(x) for x in self._orders]
        self._replacement: Callable[..., Any] | None = None

        def fused_part(*args: Any) -> Any:  # FX can name only a plain function.
            run = self._replacement or self._run
            if (limit := torch.get_num_threads()) >= get_num_threads():
                return run(*args)
            with threads(limit):
                return run(*args)

        self.call = fused_part

    def _run(self, *args: Any) -> Any:
        try:
            arrays = self._fused(*[x if type(x) in _NUMBERS else values_of(x) for x in args])
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            return [
                tensor_of(array if axes is None else array.transpose(axes))
                for array, axes in zip(arrays, self._axes, strict=True)
            ]
        return self._recover(args, reason)

    def _recover(self, args: tuple[Any, ...], reason: str) -> Any:
        """If the fault is the caller's, PyTorch raises its own error, and nothing changes here."""
        culprit, self._tracing.current = self._tracing.current, None
        results = self._with_only([])(*args)
        calls = [*filter(_is_call, self._graph.nodes)]
        refused = [x for x in calls if culprit is None or x.target is culprit.target]
        for op in dict.fromkeys(node.target for node in refused or calls):
            self._report(str(op), reason)
        kept = [x for x in calls if refused and x not in refused]
        self._replacement = self._with_only(kept)
        return results

    def _with_only(self, fused: Collection[Node]) -> Callable[..., Any]:
        """PyTorch runs the other calls, whose results may lie otherwise than it predicted."""
        run = _with_parts({}, self._graph, fused, self._report)
        return lambda *args: [*map(laid_out, run(*args), self._orders)]
