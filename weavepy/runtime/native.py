"""The compiled module, and where the files for C users are."""

import warnings
from pathlib import Path

from weavepy.runtime._native import ffi, lib

__all__ = ["address_of", "ffi", "get_include", "get_library_dir", "lib"]

_PACKAGE = Path(__file__).resolve().parent.parent


def get_include() -> str:
    """The folder that holds `weave.h`."""
    return str(_PACKAGE / "include")


def get_library_dir() -> str:
    """The folder that holds libweave, for `-L` and the rpath."""
    return str(_PACKAGE / "lib")


def address_of(value: object) -> object:
    """A borrowed `PyObject *`: keep `value` alive for as long as C uses it."""
    return ffi.cast("void *", id(value))


def _warn(message: bytes) -> None:
    warnings.warn(f"weavepy: {message.decode(errors='replace')}", RuntimeWarning, stacklevel=2)


lib.weavepy_on_warning(address_of(_warn))
lib.weave_private_process_threads()  # reads the environment, and warns of it, at import
