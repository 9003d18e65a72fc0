"""Keeps `interpolate` whole, as an op of our own.

Whatever the table of decompositions says, PyTorch turns its own op into a gather for each corner,
whose gradients are scatters. `nn.interpolate` takes an axis at a time, and whole factors as views.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx import Graph
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import interpolate

from weavepy.interop.torch_backend.support import tensor_obstacle

_MODES = ("nearest", "linear", "bilinear", "trilinear", "bicubic")
_LIKELY_FACTORS = (1, 2, 3, 4, 8, 16)
_SCHEMA = "(Tensor x, SymInt[] size, int[] factors, str mode, bool? align_corners) -> Tensor"


def keep_whole(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=interpolate):
        if "example_value" in node.meta:
            dtype = node.meta["example_value"].dtype  # Autocast may have widened it.
            node.target, node.args = _interpolate, (dtype, *node.args)


def _interpolate(
    dtype: Any,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Dynamo has checked the arguments."""
    own, given = input.shape[2:], scale_factor if size is None else size
    values = given if isinstance(given, list | tuple) else [given] * len(own)
    if size is None:
        is_plain = all(isinstance(x, int | float) and x == int(x) for x in values)
    else:
        is_plain = all(isinstance(x, int | torch.SymInt) for x in values)
    is_ours = dtype.is_floating_point and dtype == input.dtype and not tensor_obstacle(input)
    if not (is_plain and is_ours and mode in _MODES) or antialias or _is_transformed(input):
        settings = mode, align_corners, recompute_scale_factor, antialias
        return interpolate(input, size, scale_factor, *settings)
    if size is None:
        factors = [*map(int, values)]
        values = [a * b for a, b in zip(own, factors, strict=True)]
    else:
        factors = [*map(_factor, own, values)]
    return _resize(input, values, factors if all(factors) else [], mode, align_corners)


def _is_transformed(x: Any) -> bool:
    """Subclasses, `torch.func` and forward mode have rules only for PyTorch's ops."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or hasattr(x, "__tensor_flatten__")
    )


def _factor(size: Any, wanted: Any) -> int:
    return next((n for n in _LIKELY_FACTORS if statically_known_true(size * n == wanted)), 0)


def _empty(like: Any, shape: Any) -> Any:
    layout = torch._prims_common.suggest_memory_format(like)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


# These two run only if a fused part fails.


def _eager(x: Any, size: Any, factors: Any, mode: str, align_corners: bool | None) -> Any:
    return _empty(x, (*x.shape[:2], *size)).copy_(interpolate(x, size, None, mode, align_corners))


def _eager_backward(g: Any, shape: Any, factors: Any, mode: str, align_corners: bool | None) -> Any:
    backward = getattr(torch.ops.aten, f"upsample_{mode}{g.ndim - 2}d_backward")
    corners = [] if mode == "nearest" else [bool(align_corners)]
    return _empty(g, shape).copy_(backward(g, g.shape[2:], shape, *corners))


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, _, *ctx.settings = inputs
    ctx.shape = x.shape


def _slopes(ctx: Any, g: Any) -> Any:
    return _resize_backward(g, ctx.shape, *ctx.settings), None, None, None, None


_define = functools.partial(torch.library.custom_op, mutates_args=(), schema=_SCHEMA)
_resize = _define("weavepy::resize", _eager)
_resize_backward = _define("weavepy::resize_backward", _eager_backward)
_resize.register_fake(lambda x, size, *_: _empty(x, (*x.shape[:2], *size)))
_resize_backward.register_fake(lambda g, shape, *_: _empty(g, shape))
_resize.register_autograd(_slopes, setup_context=_save)
