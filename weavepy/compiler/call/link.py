"""Loads an encoded program, with the machine code of its kernels."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.call._entry import Executable
from weavepy.compiler.llvm.jit import Kernel

_ALIGNMENT = 64


class Encoded(NamedTuple):
    """A program as csrc/program/program.h describes it, in values that `marshal` can store."""

    code: bytes
    holes: bytes
    formula: bytes
    literals: bytes
    # The places in the code that call each kernel, and so hold its address once it is loaded.
    calls: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]], ...]
    # For each step that is a guard: its check, any size that it names, and its register or -1.
    guards: tuple[tuple[int, int | None, int] | None, ...]


def load(
    encoded: Encoded,
    kernels: Sequence[Kernel],
    literals: np.ndarray,
    name: str,
    parameter_count: int,
    dtypes: Sequence[np.dtype[Any]],
    errors: Sequence[tuple[type[Exception], str]],
) -> Executable:
    """A callable from a list of arrays, by parameter slot, to a list of new output arrays.

    It trusts the arrays to have the shapes, strides and dtypes that the program was planned for.
    `name` labels the steps in profiles. `dtypes` are by output, and `errors` by check.
    """
    code = array("q", encoded.code)
    for kernel, places in zip(kernels, encoded.calls, strict=True):
        for place in places:
            code[place] = kernel.address
    outputs = zip(encoded.outputs, dtypes, strict=True)
    return Executable(
        code.tobytes(),
        encoded.holes,
        encoded.formula,
        literals,
        name.replace("\0", "").encode(errors="replace"),
        parameter_count,
        tuple((shape, strides, dtype, registers) for (shape, strides, registers), dtype in outputs),
        tuple(guard and _error(*errors[guard[0]], *guard[1:]) for guard in encoded.guards),
        kernels,
    )


def _error(kind: type[Exception], message: str, size: int | None, register: int) -> tuple[Any, ...]:
    head, _, tail = message.partition("{}")
    if register >= 0:
        return kind, head, register, tail
    return kind, message if size is None else f"{head}{size}{tail}", register, ""


def aligned(data: bytes, known: np.ndarray | None = None) -> np.ndarray:
    """A copy with zeros behind it. That is `known`, if it holds the same."""
    if known is not None and known[:-_ALIGNMENT].tobytes() == data:
        return known
    block = np.zeros(len(data) + 2 * _ALIGNMENT, np.uint8)
    start = -block.__array_interface__["data"][0] % _ALIGNMENT
    block[start : start + len(data)] = np.frombuffer(data, np.uint8)
    return block[start : start + len(data) + _ALIGNMENT]
