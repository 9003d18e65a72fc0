"""From LLVM IR text to machine code: a builder, the target CPU, a JIT and its caches.

Importing this package does not import llvmlite; the first question about the CPU does.
"""

from weavepy.compiler.llvm.builder import Builder, Value
from weavepy.compiler.llvm.disk_cache import describe_cache
from weavepy.compiler.llvm.jit import Kernel, compile_kernels
from weavepy.compiler.llvm.target import Target, current_target

__all__ = [
    "Builder",
    "Kernel",
    "Target",
    "Value",
    "compile_kernels",
    "current_target",
    "describe_cache",
]
