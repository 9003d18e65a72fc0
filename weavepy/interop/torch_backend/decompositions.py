"""The ops that PyTorch rewrites in terms of simpler ones before we see them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from weavepy.interop.torch_backend.support import lowering_of, tensor_obstacle

aten = torch.ops.aten

# Beyond those that lead to PyTorch's core set of ops.
_MORE = """
    _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional batch_norm_backward elu hardtanh
    leaky_relu linalg_vector_norm native_group_norm upsample_bicubic2d upsample_bilinear2d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""
# PyTorch's own kernels are quicker than what these become, or they round or draw otherwise.
_KEPT = """
    _embedding_bag _fused_moving_avg_obs_fq_helper bernoulli col2im isin linspace logspace
    max_unpool2d max_unpool3d rrelu_with_noise rrelu_with_noise_ rrelu_with_noise_functional
    unfold_backward
"""
# Each is the op of the same name, on each tensor of a list. Optimizers use them.
_FOR_EACH = """
    abs add addcdiv addcmul clamp_max clamp_min div exp lerp maximum minimum mul neg norm pow
    reciprocal sign sqrt sub
"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(aten, x) for x in _MORE.split() if hasattr(aten, x)])
    table = {
        op: function
        for op, function in {**core_aten_decompositions(), **more}.items()
        if lowering_of(op) is None and op.overloadpacket.__name__ not in _KEPT.split()
    }
    table[aten.native_dropout.default] = _dropout
    table[aten.as_strided_scatter.default] = _as_strided_scatter
    for name in _FOR_EACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        for op in (getattr(packet, overload) for overload in packet.overloads()):
            if not op._schema.is_mutable:
                table[op] = functools.partial(_for_each, name)
    table = {op: functools.partial(_if_ours, function) for op, function in table.items()}
    return {**table, aten.cat.default: _cat}


def _if_ours(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An op that is left to PyTorch runs best whole."""
    if any(map(tensor_obstacle, filter(torch.is_tensor, tree_leaves((args, kwargs))))):
        return NotImplemented
    return function(*args, **kwargs)


def _cat(tensors: Any, dim: int = 0) -> Any:
    """A cache of keys and values starts empty, which would cut the graph at every layer."""
    kept = [x for x in tensors if not statically_known_true(x.numel() == 0)]
    if len(kept) in (0, len(tensors)) or any(x.dtype != kept[0].dtype for x in tensors):
        return NotImplemented
    return aten.cat.default(kept, dim)


def _as_strided_scatter(x: Any, source: Any, size: Any, stride: Any, offset: Any = None) -> Any:
    """The gradient of a mere change of strides, as after the global pooling of channels-last."""
    steps = torch._prims_common.make_contiguous_strides_for(size)
    claims = [x.numel() == source.numel(), x.storage_offset() == 0, offset is None or offset == 0]
    claims += [(n == 1) | (a == b) for n, a, b in zip(size, stride, steps, strict=True)]
    if x.ndim != 1 or not all(map(statically_known_true, [x.stride(0) == 1, *claims])):
        return NotImplemented
    return source.reshape(x.shape).to(x.dtype, copy=True)


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask, as in eager mode. That needs only sizes, so it splits no part."""
    if train is False or not 0 < p < 1:
        return NotImplemented
    mask = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * mask * (1 / (1 - p)), mask


def _norm(x: Any, ord: float = 2, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


def _for_each(name: str, /, *args: Any, **kwargs: Any) -> Any:
    count = max(len(x) for x in args if isinstance(x, list | tuple))
    rows = zip(*(x if isinstance(x, list | tuple) else [x] * count for x in args), strict=True)
    if name == "norm":
        return [_norm(*row, **kwargs) for row in rows]
    if name not in ("addcdiv", "addcmul") or len(args) < 4:
        return [getattr(torch, name)(*row, **kwargs) for row in rows]
    if torch.is_tensor(args[3]):
        return NotImplemented
    return [getattr(torch, name)(*row[:3], value=row[3]) for row in rows]
