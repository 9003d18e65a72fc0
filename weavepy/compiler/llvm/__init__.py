"""From LLVM IR text to machine code: a builder, the target CPU, a JIT and its caches.

Importing this package does not import `builder`. LLVM is loaded only for what is not on disk.
"""

from weavepy.compiler.llvm.disk_cache import describe_cache
from weavepy.compiler.llvm.jit import Kernel, compile_kernels, compiling_ahead, load_kernels
from weavepy.compiler.llvm.target import Target, current_target

__all__ = [
    "Kernel",
    "Target",
    "compile_kernels",
    "compiling_ahead",
    "current_target",
    "describe_cache",
    "load_kernels",
]
