"""Refuses work whose errors the code around it would see: a program raises only at its end."""

from __future__ import annotations

import dis
import functools
import sys
import types
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import bytecode, kinds
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.trace.context import Effects
from weavepy.compiler.trace.errors import is_users, user_frame

_HANDLER = bytes([dis.opmap["PUSH_EXC_INFO"]])
# Libraries' context managers that do nothing about an error, and leave nothing behind.
_HARMLESS = frozenset(
    {"errstate", "nullcontext", "ContextManager", "no_grad", "enable_grad", "inference_mode"}
)
_HEEDED = frozenset({"raise", "call", "log"})


class Surroundings:
    """Those of the running line, up to the call that is being traced."""

    def __init__(self) -> None:
        self._caller = user_frame()
        self._error_state = np.geterr()
        self._is_harmless: dict[tuple[types.CodeType, int], bool] = {}  # by the handler of a `with`

    def enter(self, manager: Any, frame: types.FrameType) -> None:
        """The frame is at the start of a `with`."""
        code, kind = frame.f_code, type(manager)
        starts = (x.target for x in _handlers(code) if x.start > frame.f_lasti)
        is_harmless = kind.__name__ in _HARMLESS and kinds.is_library(kind)
        self._is_harmless[code, next(starts, -1)] = is_harmless

    def handles_errors(self) -> bool:
        frame: types.FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._caller:
            if frame.f_code.co_exceptiontable and is_users(frame):
                for target in _enclosing(frame.f_code, frame.f_lasti):
                    if not self._is_harmless.get((frame.f_code, target)):
                        return True
            frame = frame.f_back
        return False

    def before_check(self) -> None:
        if self.handles_errors():
            raise trace.unsupported(
                "An operation that may raise, inside `try` or `with`,",
                "A fused call raises only once it has left the block.",
            )

    def before_operation(self, result: Node, effects: Effects) -> None:
        """The state in which a whole function is called has no effect. That of a region is the
        function's own."""
        if not result.inputs or result.kind is Kind.VIEW:
            return
        state, is_region = np.geterr(), effects is Effects.REFUSE
        if (is_region or state != self._error_state) and not _HEEDED.isdisjoint(state.values()):
            raise trace.unsupported(
                "Arithmetic under an np.errstate that raises or calls",
                "A fused call reports no floating-point errors.",
            )


_handlers = functools.lru_cache(maxsize=256)(bytecode.handlers)


@functools.lru_cache(maxsize=1024)
def _enclosing(code: types.CodeType, offset: int) -> list[int]:
    """The handlers of each `try` and `with` around an instruction, without those that tidy up."""
    targets: list[int] = []
    while found := [x.target for x in _handlers(code) if x.start <= offset < x.end]:
        if (offset := found[0]) in targets:
            break
        targets.append(offset)
    return [x for x in targets if code.co_code[x::2].startswith(_HANDLER)]
