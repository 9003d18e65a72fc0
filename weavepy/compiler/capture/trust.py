"""Judges a library's function, class, method or object. What no table knows is never run."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import kinds, known
from weavepy.compiler.syntax.newer import signature_of
from weavepy.runtime import foreign

SEEDS = frozenset({"rng", "random_state", "seed"})
READS_OUTSIDE = "It would run only while tracing: use it outside and pass the result in."
_DRAWS = "It would give the same numbers on every call: draw them outside and pass them in."
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_ROUTINES = (*_BOUND, types.MethodDescriptorType, types.WrapperDescriptorType)
_COMPILED = ("cython_function_or_method", "fused_cython_function", "instancemethod", "nb_method")
_FORTRAN = ("scipy.linalg.blas", "scipy.linalg.lapack")


class Verdict(enum.Enum):
    """`known` says what each means."""

    PURE = enum.auto()
    SEEDED = enum.auto()
    DATED = enum.auto()
    QUERY = enum.auto()
    REPORT = enum.auto()
    EFFECT = enum.auto()
    UNKNOWN = enum.auto()


class Name(NamedTuple):
    module: str
    qualified: str  # with its class, for a method

    def __str__(self) -> str:
        public = [x for x in self.module.lstrip("_").split(".")[:2] if not x.startswith("_")]
        own = self.qualified.removeprefix("RandomState.")  # NumPy's functions are its methods.
        return ".".join(x for x in (*public, own) if x not in ("", "builtins", "core"))


def name_of(value: Any) -> Name:
    """An object that has no name goes by its class."""
    if issubclass(type(value), type):
        return Name(kinds.home_of(value), value.__name__)
    if isinstance(value, functools.partial):
        return name_of(value.func)
    if not callable(value) or type(name := getattr(value, "__name__", None)) is not str:
        return name_of(type(value))
    if type(value).__name__ == "fortran":  # f2py's functions know no module.
        name = name.rpartition(" ")[2]
        homes = (x for x in _FORTRAN if getattr(sys.modules.get(x), name, None) is value)
        return Name(next(homes, ""), name)
    if type(value) in _BOUND and not isinstance(value.__self__, types.ModuleType | None):
        definer = definer_of(value.__self__, name)
    else:
        definer = getattr(value, "__objclass__", None)
    if definer is not None and (kinds.is_library(definer) or not hasattr(value, "__func__")):
        return member_name(definer, name)
    function = getattr(value, "__func__", value)
    is_method = type(function) is types.FunctionType and "<locals>" not in function.__qualname__
    return Name(str(getattr(value, "__module__", "")), function.__qualname__ if is_method else name)


def definer_of(owner: Any, name: str) -> type | None:
    """The class in which an attribute of an object or of a class is found."""
    bases = type(owner).__mro__
    if type(owner) is super:
        bases = owner.__self_class__.__mro__  # type: ignore[attr-defined]
        bases = bases[bases.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
    elif issubclass(type(owner), type):
        bases = owner.__mro__ + bases
    for base in bases:
        if name in base.__dict__:
            return base
    return None


def member_name(definer: type, name: str) -> Name:
    return Name(kinds.home_of(definer), f"{definer.__name__}.{name}")


def is_compiled(function: Any) -> bool:
    """Whether it is a function that would not read from a proxy as it does from the real object."""
    return is_routine(function) and type(function) is not types.FunctionType


def is_routine(value: Any) -> bool:
    """Whether it is a function or a method whose code tracing does not follow."""
    kind = type(value)
    if kind in (staticmethod, classmethod, types.MethodType):
        return is_routine(value.__func__)
    if kind is types.FunctionType:
        wrapped = vars(value).get("__wrapped__", len)
        return kinds.is_library(value) and kinds.is_library(wrapped)
    return kind in (*_ROUTINES, types.ClassMethodDescriptorType) or kind.__name__ in _COMPILED


def judge(value: Any, name: Name | None = None) -> Verdict:
    kind = value if issubclass(type(value), type) else type(value)
    name = name or name_of(value)
    verdict = _look_up(name)
    if verdict is Verdict.UNKNOWN and issubclass(kind, BaseException | enum.Enum | np.generic):
        return Verdict.PURE
    may_draw = name.module.startswith(("scipy", "pandas", "statistics"))
    # A distribution keeps its seed for `rvs`.
    may_draw &= not (name.qualified.startswith("rv_") or "._" in name.qualified)
    if verdict is Verdict.PURE and may_draw and (kind is value or is_routine(value)):
        return Verdict.SEEDED if _takes_seed(getattr(value, "__func__", value)) else verdict
    return Verdict.PURE if kind is np.ufunc else verdict


def is_harmless_wrapper(wrapper: types.FunctionType) -> bool:
    """For what a library's decorator has made of a user's function."""
    return _has(_entry(known.DECORATORS, kinds.module_of(wrapper)), wrapper.__code__.co_qualname)


def refusal(name: Name | str, label: str = "") -> trace.TraceError:
    words = set(str(name).replace("_", ".").split("."))
    draws = any(x.startswith(("rand", "rvs", "sample", "rsample")) for x in words)
    return trace.unsupported(label or str(name), _DRAWS if draws else READS_OUTSIDE)


def require_fixed(name: Name, verdict: Verdict, args: Any, kwargs: Mapping[str, Any]) -> None:
    """For a call that is pure only with some arguments."""
    if verdict is Verdict.SEEDED:
        if not any(isinstance(kwargs.get(x), int | np.integer) for x in SEEDS):
            raise trace.unsupported(f"{name}, without a seed,", _DRAWS)
        return
    for value in (*args, *kwargs.values()):
        if isinstance(value, str) and value.lower() in ("now", "today"):
            raise refusal(f"{name}({value!r})")


@functools.lru_cache(maxsize=1024)
def _takes_seed(function: Any) -> bool:
    try:
        parameters = signature_of(function).parameters
    except (TypeError, ValueError):
        return False
    return any(parameters[x].default is None for x in SEEDS & parameters.keys())


@functools.lru_cache(maxsize=4096)
def _look_up(name: Name) -> Verdict:
    module, qualified = name.module.lstrip("_"), name.qualified
    module = "collections" if module.startswith("namedtuple_") else module
    pure = foreign.library_of(module).pure or _entry(known.PURE, module)
    if _has(pure, qualified) if isinstance(pure, str) else pure(module, qualified):
        return Verdict.DATED if _has(_entry(known.DATED, module), qualified) else Verdict.PURE
    tables = known.QUERIES, known.REPORTS, known.EFFECTS
    for table, verdict in zip(tables, (Verdict.QUERY, Verdict.REPORT, Verdict.EFFECT), strict=True):
        if _has(_entry(table, module), qualified):
            return verdict
    # Operators and private methods are as good as their class.
    kind, _, member = qualified.rpartition(".")
    return _look_up(Name(module, kind)) if kind and member[0] == "_" else Verdict.UNKNOWN


def _entry(table: Mapping[str, str], module: str) -> str:
    while module and module not in table:
        module = module.rpartition(".")[0]
    return table.get(module, "")


def _has(entry: str, qualified: str) -> bool:
    words, patterns, exceptions = _parsed(entry)
    if any(_matches(x, qualified) for x in exceptions):
        return False
    bare = qualified.rpartition(".")[2]
    if bare in words or qualified in words:
        return True
    return any(_matches(x, qualified) or _matches(x, bare) for x in patterns)


@functools.cache
def _parsed(entry: str) -> tuple[set[str], list[str], list[str]]:
    words = entry.split()
    patterns = [x for x in words if "*" in x and x[0] != "-"]
    return set(words), patterns, [x[1:] for x in words if x[0] == "-"]


def _matches(pattern: str, text: str) -> bool:
    """`fnmatch` would take longer to compile a pattern than a small function takes to trace."""
    if pattern[0] == pattern[-1] == "*":
        return pattern[1:-1] in text
    start, star, end = pattern.partition("*")
    return text.startswith(start) and text.endswith(end) if star else text == pattern
