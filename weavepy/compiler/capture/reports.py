"""Holds back `print`, logging and warnings until it is known that the trace is kept."""

from __future__ import annotations

import io
import logging
import sys
import types
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from weavepy.compiler import trace
from weavepy.compiler.capture import effects, objects, trust
from weavepy.compiler.capture.binding import Binding
from weavepy.compiler.capture.identity import StandIn
from weavepy.compiler.trace.context import Effects
from weavepy.compiler.trace.errors import is_users, user_frame


def held(binder: Binding, function: Any) -> Callable[..., Any]:
    """What is called in place of one of `known.REPORTS`, if it may not just run."""
    if function is print:
        return partial(_print, binder)
    owner = getattr(function, "__self__", None)
    if trace.current_trace().effects is Effects.HOLD:
        if function is warnings.warn:
            return partial(_warn, binder)
        if function is getattr(logging, function.__name__):
            return getattr(_holding(binder, logging.root, configures=True), function.__name__)  # type: ignore[no-any-return]
        if type(owner) in (logging.Logger, logging.RootLogger, logging.LoggerAdapter):
            return types.MethodType(function.__func__, _holding(binder, owner))
    return lambda *_, **__: effects.refuse(str(trust.name_of(function)))


def _print(
    binder: Binding, *values: Any, file: Any = None, flush: Any = False, **ends: Any
) -> None:
    if file is not None and not issubclass(type(file), StandIn | objects.ObjectProxy):
        binder.frozen.note_name("write")
        return print(*values, file=file, flush=flush, **ends)  # The function made that stream.
    real = None if file is None else objects.real_key(file)
    if real not in (None, sys.stdout, sys.stderr):
        effects.refuse("Printing to a file")
    if trace.current_trace().effects is not Effects.HOLD:
        effects.refuse("print")
    print(*values, file=(text := io.StringIO()), **ends)
    return binder.held.append(partial(print, text.getvalue(), end="", file=real, flush=bool(flush)))


def _holding(binder: Binding, logger: Any, configures: bool = False) -> Any:
    """A twin, which makes the same records and keeps them."""

    def emit(record: logging.LogRecord) -> None:
        if configures and not logger.handlers:
            logging.basicConfig()
        logger.handle(record)

    def hold(record: logging.LogRecord) -> None:
        try:
            record.msg, record.args = record.getMessage(), ()
        except (TypeError, ValueError, KeyError):  # A handler reports these, and carries on.
            effects.refuse("A log message that cannot be formatted")
        binder.held.append(partial(emit, record))

    twin = object.__new__(type(logger))
    vars(twin).update(vars(logger), handle=hold)
    if isinstance(logger, logging.LoggerAdapter):
        twin.logger = _holding(binder, logger.logger)
    return twin


def _warn(
    binder: Binding,
    message: Any,
    category: Any = None,
    stacklevel: int = 1,
    *more: Any,
    **rest: Any,
) -> None:
    frame = user_frame()
    if frame is None or more or rest or binder.surroundings.handles_errors():
        effects.refuse("warnings.warn")  # A filter may make an error of it.
    if not isinstance(message, Warning):
        if not (isinstance(category or Warning, type) and issubclass(category or Warning, Warning)):
            raise TypeError(f"category must be a Warning subclass, not {type(category).__name__!r}")
        message = (category or UserWarning)(str(message))
    outer = frame.f_back
    while outer and stacklevel > 1:
        if is_users(outer):
            frame, stacklevel = outer, stacklevel - 1
        outer = outer.f_back
    namespace = getattr(frame.f_globals, "real", frame.f_globals)
    place = frame.f_code.co_filename, frame.f_lineno, namespace.get("__name__", "<string>")

    def emit() -> None:
        registry = namespace.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, type(message), *place, registry)

    binder.held.append(emit)
