"""What a fused function does with a call that is not one program."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.compiler import trace
from weavepy.compiler.call import regions, specialize
from weavepy.compiler.call._entry import outline
from weavepy.compiler.call.definition import Definition, Function
from weavepy.compiler.call.fused import Fused
from weavepy.compiler.call.history import History
from weavepy.compiler.call.keeping import keep
from weavepy.compiler.capture import bytecode, kinds
from weavepy.compiler.graph import at_line
from weavepy.compiler.loading import compiler_lock
from weavepy.compiler.split.exploring import Family
from weavepy.compiler.split.surveying import Survey
from weavepy.compiler.syntax.source import NoSource, SourceIsMissing, source_of
from weavepy.compiler.trace.errors import Splits
from weavepy.runtime import foreign

Args = tuple[Any, ...]
# After so many traces that were given up for the sizes that they met, all such calls are split.
MOST_ABANDONED = 8


@functools.cache
def delivery() -> Any:
    return Fused(lambda result: result, name="out", quiet=True)


def obstacle_to_splitting(function: Function) -> NoSource | None:
    """Why it would have to run as it is."""
    while isinstance(function, functools.partial | types.MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    if type(function) is not types.FunctionType or kinds.is_library(function):
        return NoSource("it is no function of the user's")
    try:
        source_of(bytecode.original(function.__code__), function.__globals__)
    except NoSource as reason:
        return reason
    return None


def is_better_whole(function: Function, args: Args, kwargs: dict[str, Any]) -> bool:
    """Tensors that a trace has not come to yet would be NumPy's arrays in it, but not in Python."""
    watched = (watch(function, function, args, kwargs) for watch in foreign.watchers)
    return bool(obstacle_to_splitting(function)) or any(x is not function for x in watched)


def split_for(fused: Definition, args: Args, kwargs: dict[str, Any]) -> Function:
    key = outline(*args, *kwargs.values()), tuple(kwargs)
    history = fused._history = fused._history or History(fused._runtime_ints)
    if key not in history.splits:
        history.splits[key] = _in_place_of(
            fused, "out" in kwargs and not fused._signature.declares_out
        )
    function = history.splits[key]
    for watch in foreign.watchers:
        function = watch(function, fused.__wrapped__, args, kwargs)
    return function


def split(
    fused: Definition, args: Args, kwargs: dict[str, Any], cause: BaseException
) -> tuple[Function, Callable[[], None], str | None]:
    """What makes this call, what sends later calls of its kind there too, and any warning."""
    script = specialize.outlined(args, kwargs)
    function, history = split_for(fused, args, kwargs), fused._history
    assert history is not None
    history.abandoned += isinstance(cause, Splits)
    if isinstance(cause, Splits) and cause.forwarding and history.abandoned <= MOST_ABANDONED:
        version = cause.forwarding(function)
    else:
        version = specialize.forwarding(script)(function)

    def remember() -> None:
        with compiler_lock:
            keep(fused, version, 0)

    reason = obstacle_to_splitting(fused.__wrapped__)
    is_news = isinstance(cause, trace.TraceError) and SourceIsMissing not in fused._warned
    if not is_news or not isinstance(reason, SourceIsMissing):
        return function, remember, None
    fused._warned.add(SourceIsMissing)
    warning = f"{fused.__name__} runs undecorated: {regions.reason_for(cause)}, and {reason}."
    return function, remember, warning


def _in_place_of(fused: Definition, delivers: bool) -> Function:
    plain, family = fused.__wrapped__, Family(regions.Compilers(), fused._strict)
    if (own := family.split_of(plain)) and not delivers:
        return own.in_place_of(plain, kept=True)  # type: ignore[no-any-return]

    def call(*args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out") if delivers else None
        result = family.adapt(plain)(*args, **kwargs)
        return result if out is None else delivery()(result, out=out)

    return call


# ---- Without making the call ----


class _TooLate(Exception):
    """A kernel was about to be compiled."""


class _Describers(regions.Compilers):
    def __init__(self, plans: bool) -> None:
        self._plans = plans
        self.texts: dict[int, tuple[object, str]] = {}

    def finish(self, region: regions.Region, call: specialize.TracedCall) -> None:
        self.texts[id(region)] = region, call.explain() if self._plans else ""

    def new_kernel(self, *details: Any) -> regions.Kernel:
        kernel = regions.Kernel(*details)
        kernel.load = self._refuse
        return kernel

    def _refuse(self, ir: str) -> None:
        raise _TooLate

    def describe(self, site: Any) -> str:
        return self.texts[id(site)][1]

    def python_calls(self, site: Any) -> Any:
        return site.python_calls

    def would_run(self, site: Any, inputs: Sequence[Any]) -> bool:
        try:
            return site(*inputs) is not None
        except _TooLate:
            return True


def survey(fused: Definition, args: Args, kwargs: dict[str, Any], plans: bool = True) -> Survey:
    if not fused._signature.declares_out:
        kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    found = Survey(_Describers(plans))
    found.call(fused.__wrapped__, args, kwargs)
    return found


def has_no_python(
    fused: Definition, args: Args, kwargs: dict[str, Any], cause: BaseException | None = None
) -> bool:
    """Whether all of it is regions, kernels, and the loops and branches around those.

    If `cause` is a refusal that blames a line which is not to blame, it raises a better one.
    """
    if obstacle_to_splitting(fused.__wrapped__):
        return False
    lines = survey(fused, args, kwargs, plans=False).python_lines
    is_to_blame = any(at_line(x) in str(cause) or why in str(cause) for x, why in lines.items())
    if isinstance(cause, trace.TraceError) and not is_to_blame:
        for line, reason in lines.items():
            raise trace.TraceError(
                f"This line would run in Python: {reason}.{at_line(line)}"
            ) from None
    return not lines


def explain(fused: Definition, args: Args, kwargs: dict[str, Any], cause: BaseException) -> str:
    if reason := obstacle_to_splitting(fused.__wrapped__):
        return f"all of it runs in Python: {regions.reason_for(cause)}, and {reason}"
    return survey(fused, args, kwargs).text()
