"""What is known of the functions that a taped function calls."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Collection
from typing import Any

import numpy as np

from weavepy.compiler.call import Fused, tessellate
from weavepy.compiler.capture import kinds, trust
from weavepy.compiler.syntax.newer import signature_of
from weavepy.compiler.trace.dispatching import is_traced
from weavepy.compiler.trace.registry import TOPICS


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These packages show values, and neither change them nor hand them back.
OBSERVERS = _names("IPython logging matplotlib rich tqdm warnings")
# They give each element of a sequence of arrays once.
JOINERS = _names(
    "array asarray asanyarray block column_stack concatenate dstack hstack stack vstack"
)
# Their results depend on no element of the operand.
BLIND = _names("empty_like ones_like zeros_like")
# They write to their first operand. The first group is traced.
TRACED_WRITERS = _names("at copyto fill fill_diagonal place put put_along_axis putmask")
_WRITERS = TRACED_WRITERS | _names(
    """
    __setitem__ append byteswap extend insert pack_into partition readinto setattr setfield shuffle
    sort write __iadd__ __isub__ __imul__ __itruediv__ __ifloordiv__ __imod__ __ipow__ __imatmul__
    __iand__ __ior__ __ixor__ __ilshift__ __irshift__
    """
)
# An array's methods that are traced. The first group may stand inside a formula.
FORMULA_METHODS = _names("astype clip conj cumsum dot max mean min prod std sum var")
METHODS = FORMULA_METHODS | _names(
    """
    compress conjugate copy cumprod diagonal flatten ravel repeat reshape round squeeze swapaxes
    take trace transpose view
    """
)
# They trace whatever their operands are. The second group needs all but the first to be constants.
_ALWAYS = _names(
    " ".join(TOPICS[x] for x in ("einsum", "pointwise", "products", "reductions", "statistics"))
    + " abs float outer cross"
)
_WITH_CONSTANTS = _names("diff pad roll tile trace tril triu")
_IN_PLACE_KEYWORDS = ("out", "overwrite")


def package_of(value: Any) -> str:
    return trust.name_of(value).module.partition(".")[0]


def is_followed(value: Any) -> bool:
    """Whether it is, or is of a class that is, the user's."""
    return not kinds.is_library(value) and kinds.module_of(value).partition(".")[0] not in OBSERVERS


def is_differentiable(function: Any) -> bool:
    """Whether it is a library's, and traces."""
    if isinstance(function, Fused):
        return function._transform is None and kinds.is_library(function.__wrapped__)
    if function is abs or function is tessellate:
        return True
    if function in (max, min, sum, range, len) or type(function).__hash__ is None:
        return False
    return is_traced(function)


def fits_in_formula(function: Any, count: int, keywords: Collection[str], constants: bool) -> bool:
    """For so many operands by position, of which all but the first may be `constants`."""
    name = getattr(function, "__name__", "")
    if not is_differentiable(function) or target_of(function, count, keywords) is not None:
        return False
    is_plain = isinstance(function, np.ufunc | Fused) or package_of(function) in ("math", "scipy")
    return is_plain or name in _ALWAYS or (constants and name in _WITH_CONSTANTS)


def target_of(function: Any, count: int, keywords: Collection[str]) -> int | str | None:
    """The position or the keyword of the operand that a traced function may write to."""
    name = getattr(function, "__name__", "")
    if "out" in keywords:
        return "out"
    if name in TRACED_WRITERS or (name == "nan_to_num" and (count > 1 or "copy" in keywords)):
        return 0
    return position if count > (position := _position_of_out(function)) else None


@functools.lru_cache(maxsize=1024)
def _position_of_out(function: Any) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = signature_of(function).parameters.values()
    except (TypeError, ValueError):
        return {"dot": 2, "concatenate": 2}.get(getattr(function, "__name__", ""), sys.maxsize)
    names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return next((at for at, x in enumerate(names) if x in ("out", "output")), sys.maxsize)


def only_reads(function: Any, count: int, keywords: Collection[str]) -> bool:
    """Whether a call is known to change no array, but by the functions that it is given."""
    if isinstance(function, type) and issubclass(function, tuple | BaseException):
        return True
    if isinstance(function, operator.methodcaller):
        return False
    if any(x.startswith(_IN_PLACE_KEYWORDS) for x in keywords):
        return False
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        function, count = getattr(type(owner), function.__name__, function), count + 1
        is_writer = function.__name__ in _WRITERS
    else:
        is_writer = getattr(function, "__name__", "") in _WRITERS
        is_writer &= function not in (np.sort, np.partition, np.append, np.insert)
    if is_writer or (
        (inspect.isroutine(function) or isinstance(function, np.ufunc))
        and (count > _position_of_out(function))
    ):
        return False
    package = "numpy" if isinstance(function, np.ufunc) else package_of(function).lstrip("_")
    if package in sys.stdlib_module_names:
        return package != "ctypes"
    is_known = package in ("numpy", "scipy", "pandas", "weavepy") or package in OBSERVERS
    return is_known and type(function).__name__ != "fortran" and not isinstance(function, Fused)
