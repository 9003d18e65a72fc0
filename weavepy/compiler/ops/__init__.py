"""The elementwise ops. Each is defined once, by `@op`: its name, cost, lowering and derivative."""

from weavepy.compiler.ops import (  # noqa: F401 (importing a module adds its ops to the table)
    arithmetic,
    casts,
    division,
    exponential,
    floats,
    logarithm,
    logic,
    powers,
    special,
    trigonometry,
)
from weavepy.compiler.ops.formula import Formula, with_rules
from weavepy.compiler.ops.storage import from_memory, memory_type, to_memory
from weavepy.compiler.ops.table import OPS, lower
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import register_type

__all__ = [
    "OPS",
    "Formula",
    "Term",
    "from_memory",
    "lower",
    "memory_type",
    "register_type",
    "to_memory",
    "with_rules",
]
