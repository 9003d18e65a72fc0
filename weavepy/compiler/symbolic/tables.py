"""Dicts and caches whose keys hold sizes. Python's own would pin them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar

from weavepy.compiler.symbolic.scope import Scope, active
from weavepy.compiler.symbolic.symbol import Unhashable

Function = TypeVar("Function", bound=Callable[..., Any])


def has_symbols() -> bool:
    scope = active.get()
    return scope is not None and bool(scope.inputs)


def table() -> MutableMapping[Any, Any]:
    """A dict whose keys are tuples. It guards that those which it takes to differ do.

    Keys are compared part by part, so the parts that hold sizes are best put last.
    """
    scope = active.get()
    return _Table(scope) if scope is not None and scope.inputs else {}


def cached(size: int) -> Callable[[Function], Function]:
    """`functools.lru_cache`, where there are no symbols."""

    def decorate(function: Function) -> Function:
        remembering = functools.lru_cache(size, typed=True)(function)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            return function(*args) if has_symbols() else remembering(*args)

        return call  # type: ignore[return-value]

    return decorate


class _Level:
    """The keys that agree up to some part, by that part."""

    __slots__ = ("pair", "plain", "symbolic")

    def __init__(self) -> None:
        self.plain: dict[Any, _Level] = {}
        self.symbolic: list[tuple[Any, _Level]] = []
        self.pair: list[Any] | None = None  # the key that ends here, and its value


class _Table(MutableMapping[Any, Any]):
    def __init__(self, scope: Scope) -> None:
        self._scope, self._root = scope, _Level()
        self._pairs: list[list[Any]] = []

    def _find(self, key: tuple[Any, ...]) -> _Level:
        level = self._root
        for part in key:
            self._scope.refuses_hashes = True
            try:
                found, is_plain = level.plain.get(part), True
            except Unhashable:
                found, is_plain = None, False
            finally:
                self._scope.refuses_hashes = False
            if found is None:
                others = level.symbolic if is_plain else [*level.symbolic, *level.plain.items()]
                found = next((child for other, child in others if other == part), None)
            if found is None and is_plain:
                found = level.plain[part] = _Level()
            elif found is None:
                level.symbolic.append((part, found := _Level()))
            level = found
        return level

    def __getitem__(self, key: Any) -> Any:
        if (pair := self._find(key).pair) is None:
            raise KeyError
        return pair[1]

    def __contains__(self, key: Any) -> bool:
        return self._find(key).pair is not None

    def __setitem__(self, key: Any, value: Any) -> None:
        if (level := self._find(key)).pair is None:
            level.pair = [key, value]
            self._pairs.append(level.pair)
        level.pair[1] = value

    def __delitem__(self, key: Any) -> None:
        raise NotImplementedError("a table only grows")

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)
