"""Tracing: runs a NumPy function on stand-ins for its arrays, and so builds its graph.

From the bottom up: the state of a trace (`context`, `constants`), the stand-ins (`protocols`,
`tracer`, `selection`), what functions share (`arguments`, `ufuncs`, `keys`), NumPy's functions by
topic, which enter themselves in `registry`, and `dispatching`, which picks one for each call.
"""

from typing import TYPE_CHECKING

from weavepy.compiler.loading import load
from weavepy.compiler.trace.arguments import deliver
from weavepy.compiler.trace.constants import check, concrete, is_constant
from weavepy.compiler.trace.context import (
    MAX_OPERATIONS,
    active_trace,
    current_trace,
    prefer_split,
    tracing,
)
from weavepy.compiler.trace.dispatching import dispatch, is_traced
from weavepy.compiler.trace.errors import NeedsValue, TraceError, unsupported, user_line
from weavepy.compiler.trace.protocols import Traced
from weavepy.compiler.trace.python import call_python, is_python_function
from weavepy.compiler.trace.registry import IMPLEMENTATIONS
from weavepy.compiler.trace.scipy import is_from_scipy, log_of_sum
from weavepy.compiler.trace.slopes import Slope, differentiated_as, with_slopes
from weavepy.compiler.trace.tessellation import tessellate, tessellate_backward
from weavepy.compiler.trace.tracer import Tracer, lift, wrap

if TYPE_CHECKING:
    from weavepy.compiler.trace.joining import INDEX_TRICKS
else:

    def __getattr__(name: str) -> object:
        if name != "INDEX_TRICKS":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return load("compiler.trace.joining").INDEX_TRICKS


__all__ = [
    "IMPLEMENTATIONS",
    "INDEX_TRICKS",
    "MAX_OPERATIONS",
    "NeedsValue",
    "Slope",
    "TraceError",
    "Traced",
    "Tracer",
    "active_trace",
    "call_python",
    "check",
    "concrete",
    "current_trace",
    "deliver",
    "differentiated_as",
    "dispatch",
    "is_constant",
    "is_from_scipy",
    "is_python_function",
    "is_traced",
    "lift",
    "log_of_sum",
    "prefer_split",
    "tessellate",
    "tessellate_backward",
    "tracing",
    "unsupported",
    "user_line",
    "with_slopes",
    "wrap",
]
