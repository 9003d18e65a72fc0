"""PyTorch's CPU tensors, which kernels read and write in place."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from weavepy.compiler.call._entry import Exchange
from weavepy.compiler.capture.adapters import Adapter, Delegate, Wrapping
from weavepy.compiler.dtypes import DType, is_bfloat16
from weavepy.compiler.graph import Node
from weavepy.compiler.loading import load
from weavepy.compiler.trace.origins import Origin
from weavepy.interop.torch_differences import TENSOR

# PyTorch answers these questions only in private, or through slow wrappers.
_is_jit_tracing = torch._C._is_tracing
_to_capsule = getattr(torch._C, "_to_dlpack_versioned", None)  # it came with release 2.9

_RECORDED = (
    "is being recorded by torch.fx or torch.export, whose graphs cannot hold a fused call. "
    "Call the undecorated function, its `__wrapped__`, or use torch.compile."
)


def adapter(tensor: Any, label: str) -> Adapter:
    if not torch.is_tensor(tensor):
        raise TypeError(f"`{label}` {_RECORDED}")
    if tensor.device.type != "cpu":
        raise TypeError(
            f"`{label}` is on the device {tensor.device}. Only CPU tensors can be fused."
        )
    if obstacle := _obstacle(tensor):
        raise TypeError(f"`{label}` {obstacle}")
    # A node of autograd is also what `jit.trace` records.
    is_tracked = (tensor.requires_grad and torch.is_grad_enabled()) or _is_jit_tracing()
    try:
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"a {type(tensor).__name__} runs its own operations")
        _view(tensor, is_tracked)
    except (TypeError, RuntimeError, BufferError) as error:
        raise TypeError(
            f"`{label}` is a tensor that NumPy cannot view ({tensor.type()}): {error}"
        ) from None
    return _tracked() if is_tracked else _PLAIN


def _from_numpy(result: Any) -> Any:
    array = result if type(result) is np.ndarray else np.asarray(result)
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _wrap(result: Node, *_: object) -> Wrapping:
    return tensor_of, []


def _obstacle(tensor: Any) -> str | None:
    """Why a kernel that works on the tensor's memory would give a wrong result."""
    if forward_ad.unpack_dual(tensor).tangent is not None:
        return "has a forward-mode tangent, which cannot be fused"
    if _is_fx_recording():
        return _RECORDED
    if tensor.is_neg():
        return "is a tensor that NumPy cannot view: call its resolve_neg() first"
    if tensor.is_conj():
        return "is a tensor that NumPy cannot view: call its resolve_conj() first"
    if tensor._is_zerotensor() or torch._is_functional_tensor(tensor):
        return "is a tensor that NumPy cannot view: it has no memory of its own"
    return None


def _is_fx_recording() -> bool:
    key = torch._C._TorchDispatchModeKey.PROXY
    return bool(torch._C._get_dispatch_mode(key) or torch._ops._get_dispatch_mode_pre_dispatch(key))


class _Export:
    """A tensor's DLPack capsule, without the slow checks of `Tensor.__dlpack__`."""

    __slots__ = ("tensor",)
    tensor: Any

    def __dlpack__(
        self, *, dl_device: object = None, copy: object = None, max_version: object = None
    ) -> Any:
        assert _to_capsule is not None
        return _to_capsule(self.tensor)


def _view(tensor: Any, tracked: bool = False) -> np.ndarray:
    """Each call comes here, so `_obstacle` is asked only if one of its cheaper signs shows."""
    is_tracked = (tensor.requires_grad and torch.is_grad_enabled()) or _is_jit_tracing()
    is_odd = (
        forward_ad._current_level >= 0
        or _python_dispatch._is_in_torch_dispatch_mode
        or tensor.is_neg()
        or tensor.is_conj()
        # The address of a tensor without memory is just its offset.
        or tensor.data_ptr() <= 8 * tensor.storage_offset()
    )
    if is_tracked != tracked or (is_odd and _obstacle(tensor)):
        raise TypeError("the tensor needs another adapter")
    return memory_of(tensor)


def _export(tensor: Any) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:  # Neither library hands it over as itself.
        return _export(tensor.view(torch.int16)).view(_bfloat16())
    if _to_capsule is None:  # After this, the tensor can never be resized.
        view: np.ndarray = tensor.detach().numpy()
        return view
    export: Any = _Export()
    export.tensor = tensor
    return np.from_dlpack(export)


def in_memory(gradient: Any) -> Any:
    """Autograd also hands on sparse gradients, and zeros, negations and conjugates as flags."""
    dense = gradient.to_dense().resolve_conj().resolve_neg()
    return torch.zeros(dense.shape, dtype=dense.dtype) if dense._is_zerotensor() else dense


def _export_values(tensor: Any) -> np.ndarray:
    return _export(in_memory(tensor))


@functools.cache
def _bfloat16() -> DType:
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("NumPy's bfloat16 is in another package: pip install ml_dtypes") from None
    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _note_write(tensor: Any, _: np.ndarray) -> None:
    """So that autograd notices if it had saved the old values."""
    torch.autograd.graph.increment_version(tensor)


def _origin(*_: object) -> Origin:
    return TENSOR


# C takes the plain cases, if PyTorch has this table. The functions above take the rest.
_TABLE = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
_SIGNS = (
    (
        (vars(forward_ad), "_current_level", -1),
        (vars(_python_dispatch), "_is_in_torch_dispatch_mode", False),
    ),
    (_is_jit_tracing,),
    ((torch.Tensor.requires_grad, torch.is_grad_enabled), torch.Tensor.is_neg),
    torch.Tensor.storage_offset,
)
tensor_of = Exchange(_TABLE, _from_numpy, (), (), (), None).to_tensor
memory_of = Exchange(_TABLE, _export, (), (), (), None).to_array  # of a tensor known to be plain
values_of = Exchange(  # the same, but a copy if need be, for a tensor that may be a gradient
    _TABLE, _export_values, (), (), (torch.Tensor.is_neg,), torch.Tensor.storage_offset
).to_array
_checked_view = Exchange(_TABLE, _view, *_SIGNS).to_array

_PLAIN = Adapter(_checked_view, after_write=_note_write, wrap=_wrap, origin=_origin)


@functools.cache
def _tracked() -> Adapter:
    autograd = load("interop.torch_autograd")
    return Adapter(
        functools.partial(_view, tracked=True),
        read_only="it requires a gradient, or torch.jit.trace is recording. Update it under "
        "torch.no_grad(), outside any trace",
        origin=_origin,
        delegate=Delegate(
            "tensors that require gradients or are being traced",
            autograd.Differentiable,
            torch.is_tensor,
            autograd.differentiating,
            writes=True,
        ),
    )
