"""Which traces are kept: a number for each function, and bytes of constants for all together."""

from __future__ import annotations

import weakref

from weavepy.compiler.call._entry import Dispatcher, Specialization, trim_memory

MAX_SPECIALIZATIONS = 256
MAX_CONSTANT_BYTES = 128 << 20

# The bytes of constants in each function's traces, by their ids. Only those that have any.
_weights: weakref.WeakKeyDictionary[Dispatcher, dict[int, int]] = weakref.WeakKeyDictionary()


def keep(function: Dispatcher, new: Specialization, constant_bytes: int) -> None:
    """Makes room for it, by dropping those used least lately. Hold the compiler's lock."""
    if len(function._specializations) >= MAX_SPECIALIZATIONS:
        _drop(function, min(function._specializations, key=lambda each: each.last_use))
    if weights := _weights.get(function):  # An id may be one of a trace that is gone.
        _weights[function] = {id(x): weights.get(id(x), 0) for x in function._specializations}
    if constant_bytes:
        _make_room(constant_bytes)
        _weights.setdefault(function, {})[id(new)] = constant_bytes
    function._specializations = (*function._specializations, new)


def _make_room(needed: int) -> None:
    held = [
        (each, function, weights[id(each)])
        for function, weights in list(_weights.items())
        for each in function._specializations
        if weights.get(id(each))
    ]
    excess = needed + sum(weight for *_, weight in held) - MAX_CONSTANT_BYTES
    if excess > 0:
        trim_memory()
    for each, function, weight in sorted(held, key=lambda item: item[0].last_use):
        if excess > 0:
            _drop(function, each)
            excess -= weight


def _drop(function: Dispatcher, old: Specialization) -> None:
    function._specializations = tuple(x for x in function._specializations if x is not old)
