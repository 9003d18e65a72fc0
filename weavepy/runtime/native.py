"""The compiled modules, and where the files for C users are."""

import functools
import threading
import warnings
from pathlib import Path

from weavepy.runtime import _bridge as bridge
from weavepy.runtime import daemons
from weavepy.runtime._native import ffi, lib

__all__ = ["bridge", "ffi", "get_include", "get_library_dir", "lib", "name_of", "unwrapped"]

_PACKAGE = Path(__file__).resolve().parent.parent


def get_include() -> str:
    """The folder that holds `weave.h`."""
    return str(_PACKAGE / "include")


def get_library_dir() -> str:
    """The folder that holds libweave, for `-L` and the rpath."""
    return str(_PACKAGE / "lib")


def unwrapped(function: object) -> object:
    """The function inside any partials."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: object) -> str:
    """What to call the user's function in a profile, a progress bar or a message."""
    function = unwrapped(function)
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def _profile_name(function: object) -> bytes | None:
    """None for a bare C pointer, which is named after its symbol."""
    from_ctypes = hasattr(function, "argtypes") and not hasattr(function, "__name__")
    if from_ctypes or isinstance(function, ffi.CData):
        return None
    return name_of(function).encode(errors="replace")


def _warn(message: bytes) -> None:
    warnings.warn(f"weavepy: {message.decode(errors='replace')}", RuntimeWarning, stacklevel=2)


bridge.connect_interpreter(
    threading.main_thread().ident or 0, _warn, _profile_name, daemons.pass_on
)
lib.weave_private_process_threads()  # reads the environment, and warns of it, at import
