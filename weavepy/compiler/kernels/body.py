"""The straight-line code at the heart of a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.llvm.builder import Builder, Value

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


def emit_immediate(b: Builder, step: Instruction, lanes: int) -> Value:
    value = np.frombuffer(step.data, step.dtype)[0].item()
    return b.constant(value, ops.register_type(step.dtype), lanes)


def emit_op(b: Builder, body: Body, step: Instruction, operands: Sequence[Value]) -> Value:
    return ops.lower(b, step.op, operands, [body[arg].dtype for arg in step.args], step.dtype)
