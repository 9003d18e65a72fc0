"""The executor and the call entry, as one extension module."""

from pathlib import Path

import numpy
from setuptools import Extension


def extensions() -> list[Extension]:
    return [
        Extension(
            "weavepy.compiler.call._entry",
            sources=sorted(str(source) for source in Path("csrc/program").rglob("*.c")),
            libraries=["m"],
            extra_compile_args=["-isystem", numpy.get_include(), "-fno-plt"],
        )
    ]
