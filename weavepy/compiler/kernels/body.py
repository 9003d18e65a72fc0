"""The straight-line code at the heart of a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.llvm.builder import Builder, Value
from weavepy.compiler.program import Strided

# Instructions beside the elementwise ops. Each comment gives `args` and `data`.
LOAD = "#load"  # (); the access
INDEX = "#index"  # (); an access without a buffer, whose offset is the value
GATHER = "#gather"  # indices; the access, to which they add their own strides
IMMEDIATE = "#immediate"  # (); the value's bytes


class Instruction(NamedTuple):
    """`args` are positions of earlier instructions."""

    op: str
    args: tuple[int, ...]
    dtype: np.dtype[Any]
    data: Any = None


Body = tuple[Instruction, ...]


class Epilogue(NamedTuple):
    """Elementwise work on a contraction's result before it is stored.

    Access 0 is the finished sum, and access i + 1 is `operands[i]`, which has the result's shape
    and any strides (all zero for a scalar). There is no INDEX or GATHER. The last instruction is
    the value to store; it has the sum's dtype. Equal bodies make equal code.
    """

    body: Body
    operands: tuple[Strided, ...]


def body_cost(body: Body) -> int:
    """Roughly the vector instructions for one vector of elements."""
    return sum(ops.OPS[step.op].cost for step in body if step.op in ops.OPS)


def emit_immediate(b: Builder, step: Instruction, lanes: int) -> Value:
    value = np.frombuffer(step.data, step.dtype)[0].item()
    return b.constant(value, ops.register_type(step.dtype), lanes)


def emit_op(b: Builder, body: Body, step: Instruction, operands: Sequence[Value]) -> Value:
    return ops.lower(b, step.op, operands, [body[arg].dtype for arg in step.args], step.dtype)


def emit_epilogue(b: Builder, body: Body, accesses: Sequence[Value]) -> Value:
    """`accesses` are register values (see `ops.from_memory`), all with the same lanes."""
    values: list[Value] = []
    for step in body:
        if step.op == LOAD:
            values.append(accesses[step.data])
        elif step.op == IMMEDIATE:
            values.append(emit_immediate(b, step, accesses[0].lanes))
        else:
            values.append(emit_op(b, body, step, [values[arg] for arg in step.args]))
    return values[-1]
