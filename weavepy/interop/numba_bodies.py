"""numba functions as loop bodies: natively on a tested numba, and through Python on any other."""

import functools
from collections.abc import Callable
from typing import Any

import numba

# The releases that numba_trampoline, which uses numba's internals, has been run on.
TESTED_RELEASES = {(0, minor) for minor in range(62, 69)}

Function = Callable[..., Any]


def is_tested() -> bool:
    return tuple(numba.version_info[:2]) in TESTED_RELEASES


def driver(body: Any, form: str | int, combine: object) -> Function | None:
    """What `bridge.run_driver` needs to run `body`, or None on an untested numba.

    `form` is "int", "range" or the rank of a shape. `combine` is None for a plain loop, and for a
    reduction either a numba function or "python".
    """
    if not is_tested():
        return None
    from weavepy.interop.numba_trampoline import make_driver

    return make_driver(body, form, combine)


@functools.cache  # numba never frees compiled code in any case
def without_gil(body: Any) -> Function:
    """`body`, releasing the GIL while it runs. This needs only numba's public interface."""
    if body.targetoptions.get("nogil"):
        return body  # type: ignore[no-any-return]
    return numba.njit(nogil=True)(lambda *args: body(*args))  # type: ignore[no-any-return]
