"""Finds the binder of the trace that is running, for stand-ins that outlive any one trace."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from weavepy.compiler import trace

if TYPE_CHECKING:
    from weavepy.compiler.capture.binder import Binder

binding: ContextVar[tuple[object, Binder] | None] = ContextVar("weavepy_binder", default=None)


def active_binder() -> Binder | None:
    current = binding.get()
    return current[1] if current and current[0] is trace.active_trace() else None
