"""Errors that point at the user's own line."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_LIBRARIES = frozenset({"numpy", "scipy", "sklearn", "pandas", "xarray", "torch", "jax", "numba"})


class TraceError(TypeError):
    """The function does something that cannot be fused."""


class NeedsValue(BaseException):
    """Python asked for the value of run-time scalars: make them static, and trace again.

    It is no `Exception`, so that a user's `except Exception` cannot take the wrong branch.
    """

    def __init__(self, slots: frozenset[int]) -> None:
        super().__init__(f"the values of parameters {sorted(slots)} are needed while tracing")
        self.slots = slots


def _frames_to_user() -> tuple[FrameType | None, FrameType | None]:
    """The innermost frame of the user's code, and that of the library function that it called."""
    frame: FrameType | None = sys._getframe(1)
    called = None
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _LIBRARIES:
            called = frame
        elif package != "contextlib" and not frame.f_code.co_filename.startswith(_PACKAGE):
            break
        frame = frame.f_back
    return frame, called


def library_call() -> str | None:
    """The name of the library function that the user's code is calling, if it is Python code."""
    frame = _frames_to_user()[1]
    if frame is None:
        return None
    public = (x for x in frame.f_globals["__name__"].split(".") if not x.startswith("_"))
    return ".".join([*public, frame.f_code.co_qualname])


def user_line() -> str:
    """The innermost line being run outside weavepy and the libraries, to end a message with."""
    frame = _frames_to_user()[0]
    if frame is None:
        return ""
    path = frame.f_code.co_filename
    text = linecache.getline(path, frame.f_lineno).strip()
    return f"\n  at {path}:{frame.f_lineno}" + (f": {text}" if text else "")


def unsupported(what: str, advice: str = "") -> TraceError:
    return TraceError(f"{what} cannot be fused. {advice}".rstrip() + user_line())
