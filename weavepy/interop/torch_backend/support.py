"""Which nodes of an ATen graph can be fused, judged by their fake values."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from weavepy.compiler.dtypes import DType
from weavepy.interop.torch_backend.layouts import dense_order, example
from weavepy.interop.torch_backend.ops import LOWERINGS, Lowering

_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64"
DTYPES: dict[Any, DType] = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
with contextlib.suppress(ImportError):
    DTYPES[torch.bfloat16] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
_NAMESPACES = "aten", "prims", "weavepy"
_ON_SIZES = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.neg,
)


def value_of(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, Node) else node


@functools.cache
def lowering_of(target: Any) -> Lowering | None:
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in _NAMESPACES:
        return None
    name = str(target).removeprefix("aten.")
    if name in LOWERINGS or target._schema.is_mutable:
        return LOWERINGS.get(name)
    return LOWERINGS.get(name.rpartition(".")[0])


def is_item(node: Node) -> bool:
    """Whether it picks one of the results of another node."""
    return node.target is operator.getitem


def is_write(node: Node) -> bool:
    return node.target is torch.ops.aten.copy_.default


def is_size(node: Node) -> bool:
    return isinstance(value_of(node), torch.SymInt)


def is_number(node: Node) -> bool:
    """A size, or a float that only a call knows, such as the square root of a size."""
    return isinstance(value_of(node), torch.SymInt | torch.SymFloat)


def is_free(node: Node) -> bool:
    """Of a node that can be fused: whether it is repeated wherever it is needed, and never stored.

    So views of a part's results are made by PyTorch, with its own strides and aliasing.
    """
    if is_item(node):
        return is_free(node.args[0])
    lowering = lowering_of(node.target)
    return lowering.free if lowering else is_size(node)


def tensor_obstacle(tensor: Any) -> str | None:
    if tensor.device.type != "cpu":
        return f"a tensor is on the device {tensor.device}"
    if tensor.dtype not in DTYPES:
        advice = ", which needs `pip install ml_dtypes`" * (tensor.dtype is torch.bfloat16)
        return f"a tensor has the dtype {tensor.dtype}{advice}"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        return "a tensor is sparse, nested or lazily negated"
    if 0 in map(example, tensor.shape):
        return "a tensor is empty"
    return None


def obstacle(node: Node) -> str | None:
    """Why this call must run in PyTorch, if it must."""
    operands = [value_of(x) for x in node.all_input_nodes]
    if is_size(node) and node.target in _ON_SIZES:
        return None if all(map(is_size, node.all_input_nodes)) else "it is not on sizes"
    if (lowering := lowering_of(node.target)) is None:
        return "it has no fused form"
    if not all(isinstance(x, torch.Tensor | torch.SymInt | torch.SymFloat) for x in operands):
        return "an operand's shape or truth is known only at run time"
    results = [x for x in tree_leaves(value_of(node)) if torch.is_tensor(x)]
    if isinstance(value_of(node), tuple | list) and not lowering.free:
        results = [x for x in map(value_of, node.users) if torch.is_tensor(x)]
    for tensor in filter(torch.is_tensor, (*operands, *results)):
        if found := tensor_obstacle(tensor):
            return found
    if is_write(node):
        return None if node.args[0].op == "placeholder" else "it writes to a view"
    is_strided = node.target is torch.ops.aten.as_strided.default
    if is_strided and not _is_reshape(results[0], operands[0]):
        return "it depends on where the elements lie in memory"
    if not (lowering.free or _is_only_stored(node)) and None in map(dense_order, results):
        return "its result is not dense"
    if lowering.unless is None:
        return None
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), _outline)
    return lowering.unless(*args, **kwargs)


def _is_only_stored(node: Node) -> bool:
    """As the right side of `x[1:] = y` is. It has the slice's strides, but nobody can see them."""
    stores = torch.ops.aten.slice_scatter.default, torch.ops.aten.select_scatter.default
    return all(user.target in stores and user.args[0] is not node for user in node.users)


def _is_reshape(view: Any, source: Any) -> bool:
    """Decompositions use `as_strided` to add, drop or mark axes of length 1, and to join axes."""

    def runs(x: Any) -> list[Any]:
        """The length and the stride of each stretch of evenly spaced elements."""
        found: list[Any] = []
        for size, step in zip(x.shape, x.stride(), strict=True):
            if found and statically_known_true(found[-1] == size * step):
                found[-2:] = found[-2] * size, step
            elif not statically_known_true(size == 1):
                found += size, step
        return [x.storage_offset(), *found]

    return bool(statically_known_true(sym_eq(runs(view), runs(source))))


def _outline(node: Node) -> Any:
    """An array of the same shape and dtype, with no memory to speak of."""
    value = value_of(node)
    if is_number(node):
        return example(value) if is_size(node) else 1.0
    return np.broadcast_to(np.zeros((), DTYPES[value.dtype]), [*map(example, value.shape)])
