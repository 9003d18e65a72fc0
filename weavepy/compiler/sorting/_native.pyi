"""The extension that csrc/sorting builds. A line is a contiguous 1-D array of ints or floats."""

from collections.abc import Callable
from typing import Any, final

from numpy.typing import NDArray

MOST_BUCKETS: int
MOST_KEYS: int

@final
class Gate:
    """Calls `ours` if the first argument is a plain array of `least` numbers or dates or more.

    Otherwise, or if the arguments do not fit `ours` or it returns NotImplemented, calls
    `original`, which may be the name of a method.
    """

    def __new__(
        cls, original: Callable[..., Any] | str, ours: Callable[..., Any], least: int, /
    ) -> Gate: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def select(x: Any, key: Any, /) -> Any:
    """`x[key]`."""

def coordinates(mask: NDArray[Any], /) -> NDArray[Any]:
    """A row for each true element of a C-contiguous array of bools."""

def deal(
    values: NDArray[Any],
    pivots: NDArray[Any],
    out: NDArray[Any],
    refuse_negative_zero: bool,
    ranks: NDArray[Any] = ...,
    skipped: int = 0,
    /,
) -> list[tuple[int, int]] | None:
    """Copies a line into buckets that start at each pivot, keeping its order within each.

    With `ranks`, only the buckets that hold those places of `out` are filled, and of those
    none with a bit in `skipped`. Returns the start and stop of every bucket, or None for a
    refusal, which writes nothing.
    """

def divide(values: NDArray[Any], pivot: NDArray[Any], /) -> int:
    """Swaps what is less than `pivot[0]` to the front of a line, and returns how many that is.

    A line with a negative zero is left as it is, and gives 0.
    """

def pack(values: NDArray[Any], keys: NDArray[Any], /) -> tuple[int, int, int] | None:
    """Fills uint64 `keys`, and returns the lowest rank, the index bits and the dropped bits.

    For values in order or in reverse it writes their argsort instead, and returns None.
    """

def unpack(
    values: NDArray[Any], keys: NDArray[Any], order: NDArray[Any], packing: tuple[int, int, int], /
) -> NDArray[Any]:
    """Turns sorted `keys` into indices, except for the (start, stop) rows that it returns.

    Those parts of `order` get new keys, still to be sorted and cut down to their index bits.
    """

def allow_wide(allowed: bool, /) -> None:
    """For tests: whether to use AVX-512 where the CPU has it."""
