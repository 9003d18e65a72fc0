"""PyTorch's CPU tensors, which kernels read and write in place."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from weavepy.compiler.call.loading import load
from weavepy.interop.adapters import Adapter, Delegate


def adapter(tensor: Any, label: str) -> Adapter:
    if tensor.device.type != "cpu":
        raise TypeError(
            f"`{label}` is on the device {tensor.device}. Only CPU tensors can be fused."
        )
    if _has_tangent(tensor):
        raise TypeError(f"`{label}` has a forward-mode tangent, which cannot be fused")
    try:
        tensor.detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"`{label}` is a tensor that NumPy cannot view: {error}") from None
    return _tracked() if _is_tracked(tensor) else _PLAIN


def as_tensor(result: Any, *_: object) -> Any:
    return torch.from_numpy(result if type(result) is np.ndarray else np.asarray(result))


def _is_tracked(tensor: Any) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def _has_tangent(tensor: Any) -> bool:
    # The level only spares calls outside forward mode the slower question.
    in_forward_mode = getattr(forward_ad, "_current_level", 0) >= 0
    return in_forward_mode and forward_ad.unpack_dual(tensor).tangent is not None


def _view(tensor: Any) -> np.ndarray:
    """`numpy` itself refuses a tensor that autograd is tracking, but would drop a tangent."""
    if _has_tangent(tensor):
        raise TypeError("the tensor has a tangent")
    view: np.ndarray = tensor.numpy()
    return view


def _view_tracked(tensor: Any) -> np.ndarray:
    if not _is_tracked(tensor) or _has_tangent(tensor):
        raise TypeError("the tensor needs no gradient, or has a tangent")
    return _view(tensor.detach())


def _note_write(tensor: Any, _: np.ndarray) -> None:
    """So that autograd notices if it had saved the old values."""
    torch.autograd.graph.increment_version(tensor)


_PLAIN = Adapter(_view, after_write=_note_write, wrap=as_tensor)


@functools.cache
def _tracked() -> Adapter:
    autograd = load("interop.torch_autograd")
    return Adapter(
        _view_tracked,
        read_only="it requires a gradient. Update it under torch.no_grad()",
        delegate=Delegate(
            "tensors that require gradients",
            autograd.Differentiable,
            torch.is_tensor,
            autograd.differentiating,
        ),
    )
