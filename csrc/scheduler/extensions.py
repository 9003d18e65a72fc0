"""The scheduler as a shared library, which every other native part links to."""

from pathlib import Path

from setuptools import Extension

SONAME = "libweave.so.1"


def extensions() -> list[Extension]:
    library = Extension(
        "weavepy.lib.weave",
        sorted(
            str(path)
            for part in ("platform", "scheduler")
            for path in Path("csrc", part).glob("*.c")
        ),
        libraries=["dl"],
        # Workers outlive any dlclose, so the code must stay mapped.
        extra_link_args=["-pthread", f"-Wl,-soname,{SONAME}", "-Wl,-z,nodelete"],
    )
    library.file_name = SONAME
    return [library]
