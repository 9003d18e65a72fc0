"""Conversions between dtypes."""

from __future__ import annotations

from weavepy.compiler import graph
from weavepy.compiler.dtypes import INT32, INT64, UINT32, UINT64, DType, is_float, is_narrow
from weavepy.compiler.ops.storage import from_memory, memory_type, rounded_to, to_memory
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, select


@op(
    "cast",
    1,
    lambda g, y, x: Term(graph.cast(g.node, x.node.dtype)),
    exact=True,
    converts=True,
    linear=True,
)
def cast(x: Vector, dtype: DType) -> Vector:
    if x.dtype == dtype:
        return x
    if dtype.kind == "b":
        return x.differs(0)
    if not is_float(dtype):
        return _truncate(x, dtype) if x.is_float else x.resize(dtype)
    if x.is_bool:
        return select(x, x.constant(1, dtype), 0)
    if not x.is_float:
        # float16 is not rounded twice: an integer that float32 cannot hold is infinite in it.
        x = x.to_float(dtype)
    return rounded_to(x, dtype) if is_narrow(dtype) else x.resize(dtype)


def _truncate(x: Vector, dtype: DType) -> Vector:
    """Float to integer. Out of range it gives what x86 does, where LLVM would give poison."""
    if dtype == UINT64:
        large = x >= 2.0**63
        low = _truncate(select(large, x - 2.0**63, x), INT64)
        return select(large, low ^ (1 << 63), low).unsigned
    signed = INT64 if dtype in (INT64, UINT32) else INT32
    limit = 1 << (8 * signed.itemsize - 1)
    return select(abs(x) < limit, x.convert("fptosi", signed), -limit).resize(dtype)


@op("bitcast", 0, exact=True, converts=True)
def bitcast(x: Vector, dtype: DType) -> Vector:
    stored = x.b.convert("bitcast", to_memory(x.b, x.value, x.dtype), memory_type(dtype))
    return x.wrap(from_memory(x.b, stored, dtype), dtype)
