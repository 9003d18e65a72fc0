"""PyTorch's grad mode and inference mode, which it keeps for each thread, follow chunks and tasks.

The bridge calls these functions only once PyTorch has been imported.
"""

import sys
from typing import Any

from weavepy.runtime.native import bridge

# A mode is a set of these bits, and 0 in a new thread.
_NO_GRAD, _INFERENCE = 1, 2

Undo = tuple[int, Any]


def connect() -> None:
    bridge.connect_grad_mode("torch._C", read, enter, leave)


def read() -> int:
    """This thread's mode."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "inference_mode"):  # it is still being imported
        return 0
    mode = 0 if torch.is_grad_enabled() else _NO_GRAD
    return mode | _INFERENCE if torch.is_inference_mode_enabled() else mode


def enter(mode: int) -> Undo:
    """Puts this thread in `mode`, until `leave` is given the result."""
    own, guard = read(), None
    if mode != own:
        torch = sys.modules["torch"]
        if (mode ^ own) & _INFERENCE:
            guard = torch.inference_mode(bool(mode & _INFERENCE))
            guard.__enter__()
        torch.set_grad_enabled(not mode & _NO_GRAD)
    return own, guard


def leave(undo: Undo) -> None:
    own, guard = undo
    if guard:
        guard.__exit__(None, None, None)
    if read() != own:
        sys.modules["torch"].set_grad_enabled(not own & _NO_GRAD)
