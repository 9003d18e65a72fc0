"""The extension that csrc/llvm builds."""

from typing import final

# The functions of llvmlite's library that it calls, a line each: "name;result;(parameters)".
SIGNATURES: str

@final
class Job:
    """A request to LLVM. The pool starts on it at once; dropping it withdraws it."""

    def __new__(
        cls, library: bytes, source: str, cpu: str, features: str, level: int, triple: str = "", /
    ) -> Job: ...
    def result(self) -> bytes:
        """An object file, or with no source b"cpu,+feature,-feature". Signals end the wait."""

@final
class Code:
    """A linked image, in executable memory for as long as this lives."""

    def __new__(cls, image: bytes, imports: tuple[bytes, ...], /) -> Code: ...
    @property
    def address(self) -> int: ...

def processor() -> bytes:
    """Equal only for CPUs that run the same code."""
