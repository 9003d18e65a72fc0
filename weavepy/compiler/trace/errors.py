"""Errors that point at the user's own line."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType, FunctionType
from typing import Any

from weavepy.compiler.graph import SourceLine, at_line
from weavepy.runtime import foreign

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_COMPILER = os.path.join(_PACKAGE, "compiler")
_PROGRAMS = os.path.join(_PACKAGE, "bench", "programs")  # These stand for users' code.
_LIBRARIES = frozenset({"numpy", "scipy", *foreign.libraries})


class TraceError(TypeError):
    """The function does something that cannot be fused."""

    is_control = False  # whether it only needs a value for a branch or for a loop's bound


class ReadOnly(ValueError):
    """The trace may not write to an array, although NumPy might."""


class NeedsValue(BaseException):
    """Python asked for the value of run-time scalars: make them static, and trace again.

    It is no `Exception`, so that a user's `except Exception` cannot take the wrong branch.
    """

    def __init__(self, slots: frozenset[int]) -> None:
        super().__init__(f"the values of parameters {sorted(slots)} are needed while tracing")
        self.slots = slots


class Splits(BaseException):
    """This could be traced, but is better run another way. No `Exception`, for the same reason."""

    # Given a function, makes a specialization that calls it wherever the trace would come to this.
    forwarding: Callable[[Callable[..., Any]], Any] | None = None


_refusals: ContextVar[list[TraceError] | None] = ContextVar("weavepy_refusals", default=None)


@contextlib.contextmanager
def final_refusals() -> Iterator[None]:
    """Raises a refusal again if the user's code caught it, and so took a wrong branch."""
    refusals: list[TraceError] = []
    token = _refusals.set(refusals)
    try:
        yield
    finally:
        _refusals.reset(token)
        # A traceback starts at the outermost frame that its error reached.
        caught = [x for x in refusals if x.__traceback__ and is_users(x.__traceback__.tb_frame)]
        refusals.clear()
    if caught:
        caught[0].add_note("The function caught this error, but would not meet it undecorated.")
        raise caught[0]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    is_ours = path.startswith(_PACKAGE) and not path.startswith(_PROGRAMS)
    return not is_ours and _package(frame) not in (*_LIBRARIES, "contextlib", "logging")


def user_frame() -> FrameType | None:
    """The innermost frame outside weavepy and the libraries."""
    frame: FrameType | None = sys._getframe(1)
    # The first test is the quicker, and passes over most frames.
    while frame and (frame.f_code.co_filename.startswith(_COMPILER) or not is_users(frame)):
        frame = frame.f_back
    return frame


def line_of(frame: FrameType | None) -> SourceLine | None:
    if frame is None:
        return None
    return SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def library_call() -> str | None:
    """The name of the library function that the user's code is calling, if it is Python code."""
    frame: FrameType | None = sys._getframe(1)
    frames = []
    while frame is not None and not is_users(frame):
        if _package(frame) in _LIBRARIES:
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return None
    if "." in frames[-1].f_code.co_qualname and (name := _exported_name(frames[-1])):
        return name
    called = next((x for x in reversed(frames) if "<" not in x.f_code.co_qualname), frames[-1])
    public = (x for x in called.f_globals["__name__"].split(".") if not x.startswith("_"))
    return ".".join([*public, called.f_code.co_qualname])


def _exported_name(frame: FrameType) -> str | None:
    """For a decorator's wrapper, or a method of an object such as `scipy.stats.gamma`."""
    code, variables, package = frame.f_code, frame.f_locals, _package(frame)
    owner = variables.get("self", frame)
    modules = [x for x in list(sys.modules) if x.partition(".")[0] == package and "._" not in x]
    for module in sorted(modules, key=len):
        for name, value in list(getattr(sys.modules[module], "__dict__", {}).items()):
            if value is owner:
                return f"{module}.{name}.{code.co_name}".removesuffix(".__call__")
            # All that one decorator makes have the same code, and differ in what they enclose.
            if type(value) is FunctionType and value.__code__ is code:
                cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
                with contextlib.suppress(ValueError):  # an empty cell
                    if all(cell.cell_contents is variables.get(key) for key, cell in cells):
                        return f"{module}.{name}"
    return None


def user_line() -> str:
    """The innermost line being run outside weavepy and the libraries, to end a message with."""
    return at_line(line_of(user_frame()))


def unsupported(what: str, advice: str = "") -> TraceError:
    error = TraceError(f"{what} cannot be fused. {advice}".rstrip() + user_line())
    if (refusals := _refusals.get()) is not None:
        refusals.append(error)
    return error
