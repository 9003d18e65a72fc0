"""The traced version of each NumPy callable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
# Those that are traced even when no argument is an array, so that their result is never stored.
CREATORS: set[Any] = set()


def implements(*originals: Any, creates: bool = False) -> Callable[[Function], Function]:
    """Registers a function that takes the same arguments as `originals`, traced or not."""

    def register(function: Function) -> Function:
        if "<locals>" in getattr(function, "__qualname__", "") and originals:
            # Python names it in the error for a wrong argument.
            function.__qualname__ = getattr(originals[0], "__name__", function.__name__)
        for original in originals:
            IMPLEMENTATIONS[original] = function
            if creates:
                CREATORS.add(original)
        return function

    return register
