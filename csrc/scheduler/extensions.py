"""The scheduler as a shared library. setup.py names it, and links every module to it."""

from pathlib import Path

from setuptools import Extension


def extensions() -> list[Extension]:
    # On macOS constructors run in the order of their files, whatever their priorities.
    sources = sorted(
        str(path) for part in ("platform", "scheduler") for path in Path("csrc", part).glob("*.c")
    )
    return [Extension("weavepy.lib.weave", sources, libraries=["dl"], extra_link_args=["-pthread"])]
