"""The order of a tensor's axes in memory, which users can see and later views rely on."""

from __future__ import annotations

from typing import Any

import torch

Order = tuple[int, ...]


def example(size: Any) -> int:
    """A size in the call that PyTorch traced. Asking leaves no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    return 2 if size.node.hint is None else int(size.node.hint)


def memory_order(tensor: Any) -> Order:
    """Its axes from the outermost in."""
    shape, strides = [*map(example, tensor.shape)], [*map(example, tensor.stride())]
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def dense_order(tensor: Any) -> Order | None:
    """None if its elements overlap or have gaps."""
    shape, strides = [*map(example, tensor.shape)], [*map(example, tensor.stride())]
    order, size = memory_order(tensor), 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != size:
            return None
        size *= shape[axis]
    return order


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def laid_out(tensor: Any, order: Order) -> Any:
    """A dense copy, at the start of its own memory."""
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def keep_eager_strides(module: torch.fx.GraphModule) -> None:
    """A decomposition may lay its result out otherwise than the op that Dynamo's graph has."""
    graph = module.graph
    (output,) = graph.find_nodes(op="output")
    for node in output.all_input_nodes:
        value = node.meta.get("example_value")
        if not torch.is_tensor(value) or value.layout != torch.strided or value.is_nested:
            continue
        is_new = node.op != "placeholder" and not value._is_view()
        if is_new and value.ndim > 1 and (order := dense_order(value)):
            with graph.inserting_before(output):
                output.replace_input_with(node, graph.call_function(_in_order, (node, order)))
    module.recompile()


def _in_order(tensor: Any, order: Order) -> Any:
    found = dense_order(tensor)
    long = [axis for axis in order if example(tensor.shape[axis]) != 1]
    if found is not None and [axis for axis in found if axis in long] == long:
        return tensor
    return tensor.permute(order).contiguous().permute(inverse(order)).clone()
