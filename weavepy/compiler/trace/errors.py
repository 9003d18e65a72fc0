"""Errors that point at the user's own line."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARIES = (_PACKAGE + os.sep, os.path.dirname(np.__file__) + os.sep)


class TraceError(TypeError):
    """The function does something that cannot be fused."""


class NeedsValue(BaseException):
    """Python asked for the value of run-time scalars: make them static, and trace again.

    It is no `Exception`, so that a user's `except Exception` cannot take the wrong branch.
    """

    def __init__(self, slots: frozenset[int]) -> None:
        super().__init__(f"the values of parameters {sorted(slots)} are needed while tracing")
        self.slots = slots


def user_line() -> str:
    """The innermost line being run outside weavepy and NumPy, to end a message with."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return ""
    path = frame.f_code.co_filename
    text = linecache.getline(path, frame.f_lineno).strip()
    return f"\n  at {path}:{frame.f_lineno}" + (f": {text}" if text else "")


def unsupported(what: str, advice: str = "") -> TraceError:
    return TraceError(f"{what} cannot be fused. {advice}".rstrip() + user_line())
