"""Where other libraries register their arrays, their loop bodies and what their code may do.

All is by name, so that registering a library does not import it. `weavepy.interop` fills these
tables, and the runtime and the compiler read them.
"""

from collections.abc import Callable, Collection
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")
Function = Callable[..., Any]


class ByClass(Generic[T]):
    """An entry for each of some classes, which also serves their subclasses."""

    def __init__(self) -> None:
        self._by_name: dict[str, dict[str, T]] = {}

    def register(self, package: str, classes: Collection[str], entry: T) -> None:
        for name in classes:
            self._by_name.setdefault(name, {})[package] = entry

    def find(self, value: object) -> T | None:
        for base in type(value).__mro__:
            entries = self._by_name.get(base.__name__)
            if entries and (entry := entries.get(base.__module__.partition(".")[0])):
                return entry
        return None


class BodyCompiler(Protocol):
    """Makes native loops and tasks of another compiler's functions."""

    def is_native(self, function: Any) -> bool:
        """Whether it runs without the interpreter."""

    def driver(self, body: Any, form: str | int, combine: object) -> Function | None:
        """What `bridge.run_driver` needs to run `body`, or None if that cannot be made.

        `form` is "int", "range", the rank of a shape, or "unit range" for a range that has a step
        of 1 and no negative index. `combine` is None for a plain loop, "staged" for one with
        stages, and for a reduction either a native function or "python".
        """

    def without_gil(self, body: Any) -> Function:
        """`body`, releasing the GIL while it runs."""

    def refuse_shared(self, args: tuple[Any, ...]) -> None:
        """Raises if chunks cannot share these arguments. A driver sees to that itself."""

    def as_task(self, function: Any) -> Function:
        """`function`, releasing the GIL in each call whose arguments make that safe."""

    def after_recompile(self, function: Any, callback: Callable[[], None]) -> None:
        """Has `callback` called, in place of any earlier one, when `function` gets new code."""


class Library:
    """What a fused function may assume of the code in a package."""

    def __init__(
        self,
        *,
        trusted: bool = True,
        traced: bool = False,
        lazy: bool = False,
        pure: str | Callable[[str, str], bool] = "",
    ) -> None:
        # Its code is not looked into. Untrusted code is followed and guarded, as users' is.
        self.trusted = trusted
        # It is NumPy code that is written to be fused: it is given the traced NumPy, and its
        # fused functions do not warn.
        self.traced = traced
        # Its arrays are computed later, and the parts of a split function take them too.
        self.lazy = lazy
        # The calls that may run while tracing: their results depend on their arguments alone, and
        # they change nothing else. The names are separated by spaces, as in "mean Frame.* -*.save".
        # A method may be named without its class, `*` is any text, and `-` makes an exception.
        # Or else a function that tells, from a module and a qualified name.
        self.pure = pure


# Called with an object and what messages call it. Gives the compiler's `Adapter`, or raises.
arrays: ByClass[Callable[[Any, str], Any]] = ByClass()
bodies: ByClass[Callable[[], BodyCompiler]] = ByClass()
libraries: dict[str, Library] = {}
# Each is given a split function, the undecorated one, and a call's arguments and keywords. It gives
# what is to make such calls: the first itself, if none of the library's arrays is in reach.
watchers: list[Callable[[Function, Function, Any, Any], Function]] = []
UNKNOWN = Library(trusted=False)


def library_of(module: str) -> Library:
    """That of the innermost registered package around a module, or `UNKNOWN`."""
    while module and module not in libraries:
        module = module.rpartition(".")[0]
    return libraries.get(module, UNKNOWN)
