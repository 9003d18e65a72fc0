"""The elementwise ops. Each is defined once, by `@op`: its name, cost, lowering and derivative.

Tracing needs only terms and formulas, so `lowerings` is imported when one of its names is used.
"""

import importlib
from typing import TYPE_CHECKING

from weavepy.compiler.ops.formula import Formula, with_rules
from weavepy.compiler.ops.term import Term

if TYPE_CHECKING:
    from weavepy.compiler.ops.lowerings import (
        COMPLEX_OPS,
        OPS,
        from_memory,
        lower,
        memory_type,
        op_of,
        register_type,
        table_for,
        to_memory,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.lowerings"), name)
        return globals()[name]


__all__ = [
    "COMPLEX_OPS",
    "OPS",
    "Formula",
    "Term",
    "from_memory",
    "lower",
    "memory_type",
    "op_of",
    "register_type",
    "table_for",
    "to_memory",
    "with_rules",
]
