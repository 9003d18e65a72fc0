"""What a kernel and `csrc/program/entry/loop.c` agree on.

A kernel's words are those of `At`, and then a *record* for each operand. An operand's *code* is a
`Kind`, and above that for a NumPy scalar or an array its type number, and for a string the bytes of
a character. An array's has its rank, whether its last axis is dense, whether it is writable, and
four bits for each extent that is 4 or less, which is then compiled in.

| a record of | holds |
|---|---|
| a number | its bits, in two words. On the way out, a third says whether it is Python's |
| an array | data, holder, shape and strides. On the way out, rank and writability come first |
| a string | its characters, their count and the object |
| a list, a tuple, a bit generator | its address |

The kernel ends by writing the number of a *template* and the records that this reads. A template is
a `Form`, a place and a detail, and says how to make a Python object.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.dtypes import DType

Template = tuple[int, int, Any]
MOST_FIXED_EXTENT = 4
MOST_AXES = 8
TYPE_AND_RANK = 2**20 - 1  # the bits of an array's code
# The bytes from the start of a holder.
REFERENCES, CAPACITY, DATA = 0, 8, 16
_DTYPES: dict[int, DType] = {dtype.num: dtype for dtype in map(np.dtype, "?bBhHiIlLqQefdFD")}


class At(enum.IntEnum):
    RUN = 0  # the first argument of the functions below, but for LOOK
    OUT = enum.auto()
    NOBODY = enum.auto()  # a holder of no memory
    POLL = enum.auto()
    TAKE = enum.auto()
    LOOK = enum.auto()
    CALL = enum.auto()
    RECORDS = enum.auto()


class Kind(enum.IntEnum):
    OTHER = 0
    FALSE = enum.auto()
    TRUE = enum.auto()
    SMALL_INT = enum.auto()  # from 0 to 2**31 - 1
    INT = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    SCALAR = enum.auto()
    ARRAY = enum.auto()
    TEXT = enum.auto()
    LIST = enum.auto()
    TUPLE = enum.auto()
    GENERATOR = enum.auto()


class Form(enum.IntEnum):
    CONSTANT = 0  # the detail
    OPERAND = enum.auto()
    NUMBER = enum.auto()  # the detail is its dtype
    ARRAY = enum.auto()
    COPY = enum.auto()  # of an array
    OBJECT = enum.auto()
    CHOICE = enum.auto()  # the detail has a template for each value of the word
    TUPLE = enum.auto()
    CALL = enum.auto()  # of the first of the detail's templates, with the others
    INTERRUPT = enum.auto()  # what a signal's handler raised, or None


def constant(value: object) -> Template:
    return Form.CONSTANT, 0, value


def calling(function: object, *arguments: Template) -> Template:
    return Form.CALL, 0, (constant(function), *arguments)


def tuple_of(*items: Template) -> Template:
    return Form.TUPLE, 0, items


def scalar_code(dtype: DType) -> int:
    return Kind.SCALAR | dtype.num << 8


class Code(NamedTuple):
    kind: Kind
    detail: int
    is_dense: bool
    is_writable: bool
    extents: tuple[int | None, ...]

    @classmethod
    def of(cls, code: int) -> "Code":
        extents = tuple(code >> 24 + 4 * axis & 15 or None for axis in range(code >> 16 & 15))
        return cls(
            Kind(code & 255), code >> 8 & 255, bool(code >> 20 & 1), bool(code >> 21 & 1), extents
        )

    @property
    def dtype(self) -> DType:
        return _DTYPES[self.detail]

    @property
    def word_count(self) -> int:
        return 2 + 2 * len(self.extents) if self.kind is Kind.ARRAY else 3
