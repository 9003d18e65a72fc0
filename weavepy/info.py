"""`weavepy info`: what weavepy sees of this machine."""

import argparse
import contextlib
import importlib
import os
import platform
import re
import sys
from pathlib import Path

import weavepy
from weavepy.runtime.limits import get_num_threads, thread_count_reason


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "modules",
        nargs="*",
        metavar="MODULE",
        help="import these first, such as torch or sklearn, to list the thread pools they load",
    )


def run(args: argparse.Namespace) -> int:
    for module in args.modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            print(f"weavepy info: cannot import {module!r}: {error}", file=sys.stderr)
            return 2
    for label, lines in _facts().items():
        print(f"{label:<13}" + f"\n{'':<13}".join(lines))
    return 0


def cpu_model() -> str:
    from weavepy.compiler.llvm import system

    if system.IS_MACOS and (name := system.sysctl("machdep.cpu.brand_string")):
        return name.rstrip(b"\0").decode(errors="replace")
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return match[1].strip()
    return platform.processor() or platform.machine()


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _facts() -> dict[str, list[str]]:
    import llvmlite
    import numpy

    gil = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else " without the GIL"
    libraries = f"NumPy {numpy.__version__}, llvmlite {llvmlite.__version__}"
    return {
        "weavepy": [f"{weavepy.__version__} in {Path(weavepy.__file__).parent}"],
        "Python": [f"{platform.python_version()}{gil}, {libraries}"],
        "CPU": [f"{cpu_model()}, {usable_cpus()} of {os.cpu_count()} CPUs usable"],
        **_compiler_facts(),
        "threads": [f"{get_num_threads()} ({thread_count_reason()})"],
        "other pools": _other_pools(),
    }


def _compiler_facts() -> dict[str, list[str]]:
    from weavepy.compiler.llvm import current_target, describe_cache

    try:
        target = current_target()
    except ValueError as error:
        return {"target": [f"none: {error}"]}
    return {
        "target": [f"{target.name} ({target.cpu}), {target.vector_bytes * 8}-bit vectors"],
        "cache": [describe_cache()],
    }


def _other_pools() -> list[str]:
    try:
        import threadpoolctl
    except ImportError:
        return ["unknown: install threadpoolctl to list them"]
    return [
        f"{pool['internal_api']} ({pool['user_api']}), {pool['num_threads']} threads, "
        f"{Path(pool['filepath']).name}"
        for pool in threadpoolctl.threadpool_info()
        if not pool["prefix"].startswith("libweave")
    ] or ["none"]
