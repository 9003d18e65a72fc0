"""The whole table of ops, and all that writes their code."""

from weavepy.compiler.ops import (  # noqa: F401 (importing a module adds its ops to the table)
    arithmetic,
    bessel,
    casts,
    complex_arithmetic,
    complex_functions,
    division,
    exponential,
    floats,
    gamma,
    logarithm,
    logic,
    normal,
    powers,
    special,
    trigonometry,
)
from weavepy.compiler.ops.storage import from_memory, memory_type, to_memory
from weavepy.compiler.ops.table import COMPLEX_OPS, OPS, lower, op_of, table_for
from weavepy.compiler.ops.vector import register_type

__all__ = [
    "COMPLEX_OPS",
    "OPS",
    "from_memory",
    "lower",
    "memory_type",
    "op_of",
    "register_type",
    "table_for",
    "to_memory",
]
