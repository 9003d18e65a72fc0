"""Holds locks across `os.fork`, so that the child never inherits one half used.

They are taken in the order in which they nest: other compilers', weavepy's compiler's, llvmlite's,
and last those that a finaliser may take anywhere.
"""

# Hooks run in reverse order of registration, and logging's takes a lock that compilers use. So it
# must be registered before ours.
import logging  # noqa: F401
import os
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Any

Lock = AbstractContextManager[Any]

_outermost: list[tuple[str, ...]] = []
_registered: list[Lock] = []
_innermost: list[Lock] = []
_forker = threading.local()


def hold_across_fork(lock: Lock, *, innermost: bool = False) -> None:
    """Has every fork wait for `lock`, and release it on both sides. Register outer locks first.

    The lock must be re-entrant if a thread can fork while it holds it.
    """
    (_innermost if innermost else _registered).append(lock)


def hold_outermost(module: str, *path: str) -> None:
    """The same for another library's lock, once its module has been imported."""
    _outermost.append((module, *path))


def loaded_lock(module: str, *path: str) -> list[Lock]:
    """Another library's lock, in a list that is empty if that library has not been imported."""
    found: Any = sys.modules.get(module)
    for name in path:
        found = getattr(found, name, None)
    return [] if found is None else [found]


def _take_locks() -> None:
    _forker.held = ExitStack()
    for lock in (
        *(lock for place in _outermost for lock in loaded_lock(*place)),
        *_registered,
        *loaded_lock("llvmlite.binding.ffi", "lib", "_lock"),
        *_innermost,
    ):
        _forker.held.enter_context(lock)


def _release_locks() -> None:
    _forker.held.close()


os.register_at_fork(
    before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
)
