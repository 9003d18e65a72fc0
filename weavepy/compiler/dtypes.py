"""The table of the dtypes that can be fused. NumPy's own rules decide which of them a result has.

Ask here rather than test `dtype.kind == "f"`, a float's `itemsize` or `np.finfo`: the floats of
other packages have any kind, and two floats of one size can differ in all else.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]
BOOL, UINT8, UINT16, UINT32, UINT64 = (np.dtype(code) for code in ("?", "u1", "u2", "u4", "u8"))
INT32, INT64 = np.dtype("i4"), np.dtype("i8")
FLOAT16, FLOAT32, FLOAT64 = np.dtype("f2"), np.dtype("f4"), np.dtype("f8")
COMPLEX64, COMPLEX128 = np.dtype("c8"), np.dtype("c16")


class Row(NamedTuple):
    """Where `stored_as` is not `computed_in`, `ops/storage.py` converts between the two."""

    kind: str  # as in NumPy: b, i, u, f or c
    stored_as: DType  # what is loaded and stored
    computed_in: DType  # what registers hold, and the terms of sums and matrix products
    accumulated_in: DType  # the total of a long sum, a running sum or a product
    has_product_kernels: bool = False  # without, a product in it is a multiplication and a sum


# By the name of the scalar type, so that a row needs no import of the package that defines it.
_ROWS = {
    "bool": Row("b", UINT8, BOOL, BOOL),
    **{x.type.__name__: Row(x.kind, x, x, x) for x in map(np.dtype, "bBhHiIlLqQ")},
    "float16": Row("f", UINT16, FLOAT32, FLOAT64),
    "bfloat16": Row("f", UINT16, FLOAT32, FLOAT64),  # ml_dtypes has it
    "float32": Row("f", FLOAT32, FLOAT32, FLOAT64, has_product_kernels=True),
    "float64": Row("f", FLOAT64, FLOAT64, FLOAT64, has_product_kernels=True),
    "complex64": Row("c", COMPLEX64, COMPLEX64, COMPLEX128),
    "complex128": Row("c", COMPLEX128, COMPLEX128, COMPLEX128),
}
ADVICE = "Use bool, an integer type, float16 to float64, bfloat16, complex64 or complex128."


def is_supported(dtype: DType) -> bool:
    return dtype.type.__name__ in _ROWS


def is_supported_type(kind: type) -> bool:
    return kind.__name__ in _ROWS and issubclass(kind, np.generic)


def row(dtype: DType) -> Row:
    return _ROWS[dtype.type.__name__]


def is_float(dtype: DType) -> bool:
    """Of any dtype. One without a row is taken at its word."""
    return _ROWS.get(dtype.type.__name__, dtype).kind == "f"


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_scalar_type(kind: type) -> bool:
    """Of NumPy's numbers and bools. Another package's float is no `np.number`."""
    return issubclass(kind, np.number) or is_supported_type(kind)


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def part_dtype(dtype: DType) -> DType:
    """That of `.real`."""
    return np.dtype(dtype.char.lower()) if is_complex(dtype) else dtype


def complex_dtype(part: DType) -> DType:
    return np.promote_types(part, COMPLEX64)


def is_narrow(dtype: DType) -> bool:
    """Whether it is computed in a wider float, and so rounded after each op."""
    return row(dtype).computed_in.itemsize > dtype.itemsize


def python_type(dtype: DType) -> type:
    """What `item()` makes of an element."""
    return {"b": bool, "f": float, "c": complex}.get(row(dtype).kind, int)


def finfo(dtype: DType) -> Any:
    """`np.finfo`, or its counterpart in the package that defines the dtype."""
    return sys.modules[dtype.type.__module__].finfo(dtype)
