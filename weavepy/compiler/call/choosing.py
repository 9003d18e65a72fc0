"""Whether a call is one program or is split."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from weavepy.compiler.call import specialize
from weavepy.compiler.call.definition import Definition, Function
from weavepy.compiler.loading import OnDemand
from weavepy.compiler.trace import TraceError
from weavepy.compiler.trace.errors import Splits
from weavepy.compiler.tuning import current_tuning

Args = tuple[Any, ...]
Result = TypeVar("Result")
_splitting = OnDemand("compiler.call.splitting")


def prepare(fused: Definition, args: Args, kwargs: dict[str, Any]) -> tuple[Function, str | None]:
    """What makes the call, or gives ABSENT if its trace is stale already. With any warning."""
    # With an empty cache, LLVM then warms up on the pool while we trace. And a target that cannot
    # be had raises here, where it does not pass for a reason to split.
    current_tuning()

    def whole(may_roll: bool) -> tuple[Function, str | None]:
        if may_roll and not fused._strict and fused._history and fused._history.keeps_changing:
            raise Splits("it keeps being traced again")
        specialization, warning = specialize.specialize(fused, args, kwargs, may_roll)
        return specialization.attempt, warning

    def split(cause: BaseException) -> tuple[Function, str | None]:
        function, remember, warning = _splitting.split(fused, args, kwargs, cause)
        if isinstance(cause, TraceError | Splits):
            remember()
            return function, warning

        def attempt(*args: Any, **kwargs: Any) -> Any:
            """If the error was the user's own, it comes again, and says nothing of later calls."""
            result = function(*args, **kwargs)
            remember()
            return result

        return attempt, warning

    if choose := getattr(fused._transform, "choose", None):  # a gradient
        return choose(fused, args, kwargs, whole, explains=False)  # type: ignore[no-any-return]
    return _choose(fused, args, kwargs, whole, split)


def explain(fused: Definition, args: Args, kwargs: dict[str, Any]) -> str:
    def whole(may_roll: bool) -> str:
        return specialize.explain_call(fused, args, kwargs, may_roll)

    if choose := getattr(fused._transform, "choose", None):
        return str(choose(fused, args, kwargs, whole, explains=True))
    return _choose(fused, args, kwargs, whole, lambda x: _splitting.explain(fused, args, kwargs, x))


def _choose(
    fused: Definition,
    args: Args,
    kwargs: dict[str, Any],
    whole: Callable[[bool], Result],
    split: Callable[[BaseException], Result],
) -> Result:
    """`whole` is told whether a long loop may stop it."""
    may_roll = fused._transform is None
    while True:
        cause: BaseException
        try:
            return whole(may_roll)
        except specialize.Final as final:
            cause = final.args[0]
        except (Exception, Splits) as error:
            cause = error
            if _may_split(fused, args, kwargs, cause):
                break
        if not isinstance(cause, Splits):
            raise cause
        may_roll = False
    return split(cause)


def _may_split(fused: Definition, args: Args, kwargs: dict[str, Any], cause: BaseException) -> bool:
    is_preferred = isinstance(cause, Splits)
    if fused._transform is not None:
        return False
    if not fused._strict:
        return not (is_preferred and _splitting.is_better_whole(fused.__wrapped__, args, kwargs))
    is_control = is_preferred or (isinstance(cause, TraceError) and cause.is_control)
    return is_control and bool(_splitting.has_no_python(fused, args, kwargs, cause))
