"""Has threadpoolctl list and limit the pool, whichever of the two is imported first.

threadpoolctl has no plug-in discovery, and importing it has side effects on the environment. So if
it is not loaded yet, a finder waits for its import.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from weavepy.runtime.native import lib

_NAME = "threadpoolctl"


def connect(version: str) -> None:
    if _NAME in sys.modules:
        _register(sys.modules[_NAME], version)
    else:
        sys.meta_path.insert(0, _Finder(version))


def _register(threadpoolctl: Any, version: str) -> None:
    if not hasattr(threadpoolctl, "register"):  # it came with release 3.2
        return

    class WeaveController(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "weavepy"
        filename_prefixes = ("libweave.so", "libweave-")  # auditwheel may add a hash
        check_symbols = ("weave_set_num_threads",)

        def get_num_threads(self) -> int:
            # Not this thread's cap: threadpoolctl puts back what it has read.
            return int(lib.weave_private_process_threads())

        def set_num_threads(self, num_threads: int) -> None:
            lib.weave_set_num_threads(min(num_threads, lib.WEAVE_MAX_THREADS))

        def get_version(self) -> str:
            return version

    threadpoolctl.register(WeaveController)


class _Finder:
    """Finds nothing itself. It gives threadpoolctl's own spec a loader that also registers us."""

    def __init__(self, version: str) -> None:
        self._version = version

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _Loader(spec.loader, self._version)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, version: str) -> None:
        self._loader, self._version = loader, version

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module, self._version)
