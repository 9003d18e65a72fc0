"""Has threadpoolctl list and limit the pool, whichever of the two is imported first.

threadpoolctl has no plug-in discovery, and importing it has side effects on the environment. So if
it is not loaded yet, `imports` waits for its import.
"""

from typing import Any

from weavepy.runtime.native import lib


def register(threadpoolctl: Any, version: str) -> None:
    if not hasattr(threadpoolctl, "register"):  # it came with release 3.2
        return

    class WeaveController(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "weavepy"
        # auditwheel may add a hash.
        filename_prefixes = ("libweave.so", "libweave.dylib", "libweave-")
        check_symbols = ("weave_set_num_threads",)

        def get_num_threads(self) -> int:
            # Not this thread's cap: threadpoolctl puts back what it has read.
            return int(lib.weave_private_process_threads())

        def set_num_threads(self, num_threads: int) -> None:
            lib.weave_set_num_threads(min(num_threads, lib.WEAVE_MAX_THREADS))

        def get_version(self) -> str:
            return version

    threadpoolctl.register(WeaveController)
