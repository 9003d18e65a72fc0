"""Loads a program that a test has planned or written by hand."""

from weavepy.compiler.call.encoding import encode
from weavepy.compiler.call.link import aligned, load
from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.program import Guard
from weavepy.compiler.symbolic import Scope


def link(program, name, parameter_count):
    encoded, sources = encode(program, parameter_count, Scope())
    dtypes = [layout.dtype for layout in program.outputs]
    errors = [(step.error, step.message) for step in program.steps if isinstance(step, Guard)]
    return load(
        encoded,
        compile_kernels(sources),
        aligned(encoded.literals),
        name,
        parameter_count,
        dtypes,
        errors,
    )
