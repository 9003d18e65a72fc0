"""Keeps the lines of a split function that run in Python from cutting PyTorch's graph in silence.

Those lines get real tensors. NumPy's functions refuse one that requires a gradient, but `float`,
`math.exp` and `array[i] = tensor` take its value, where a trace would have kept its gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from weavepy.compiler.autodiff.tape.opaque import reachable
from weavepy.compiler.trace.errors import user_line

Function = Callable[..., Any]
_CONVERSIONS = (torch.Tensor.__float__, torch.Tensor.__complex__, torch.Tensor.__array__)


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    error: TypeError | None = None

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _CONVERSIONS and args[0].requires_grad and torch.is_grad_enabled():
            self.error = TypeError(
                "The gradient would cross a line that runs in Python: it makes a number or a NumPy "
                "array of a tensor that requires a gradient. Use PyTorch's operators there, or "
                f"`.detach()` or `.item()` if no gradient is wanted.{user_line()}"
            )
            raise self.error
        return function(*args, **(kwargs or {}))


def watched(split: Function, plain: Function, args: Any, kwargs: Any) -> Function:
    """What to call in place of `split`, for calls like this one."""
    given = [*args, *kwargs.values()]
    others = reachable([plain, *(x for x in given if not torch.is_tensor(x))])
    holds_tensors = any(map(torch.is_tensor, others.values()))
    if not holds_tensors and not any(map(torch.is_tensor, given)):
        return split

    def call(*args: Any, **kwargs: Any) -> Any:
        tracked = (torch.is_tensor(x) and x.requires_grad for x in (*args, *kwargs.values()))
        if not (torch.is_grad_enabled() and (holds_tensors or any(tracked))):
            return split(*args, **kwargs)
        with (watcher := _Watcher()):
            try:
                return split(*args, **kwargs)
            except ValueError as error:  # NumPy's, for an element that it could not set
                if watcher.error is None or error.__cause__ is not watcher.error:
                    raise
                raise watcher.error from None

    return call
