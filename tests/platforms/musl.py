"""musl.py FOLDER: builds the package for musl, and has musl's loader load it. It needs musl-tools.

PyPI has no llvmlite for musl, and Debian no Python, so no Python code runs on it.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import crossing

MACHINE = os.uname().machine
LOADER = f"/lib/ld-musl-{MACHINE}.so.1"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
LARGEST_FRAME = 32 << 10  # A quarter of a thread's stack there.


def build(folder: Path) -> Path:
    tree = crossing.copy_checkout(folder / "tree")
    compiler = shlex.join(["musl-gcc", f"-I{crossing.python_headers(folder)}"])
    script = f'exec {compiler} "$@" -O0 {shlex.join(WARNINGS)} -Wframe-larger-than={LARGEST_FRAME}'
    return crossing.build(
        tree,
        f"linux-{MACHINE}",
        CC=str(crossing.write_script(folder / "cc", script)),
        LDSHARED="musl-gcc -shared",
        HOST_GNU_TYPE=f"{MACHINE}-pc-linux-musl",
        EXT_SUFFIX=".so",
    )


def check_modules(package: Path) -> None:
    modules = [path for path in package.rglob("*.so") if path.parent.name != "lib"]
    assert len(modules) == len(crossing.MODULES), modules
    for module in modules:
        listing = subprocess.run([LOADER, "--list", module], capture_output=True, text=True)
        assert "libweave.so.1 =>" in listing.stdout, listing
        errors = listing.stderr.splitlines()
        assert not [x for x in errors if not re.search(r": _?Py\w+: symbol not found$", x)], errors


def check_late_loading(package: Path, folder: Path) -> None:
    compiler = ["musl-gcc", "-O2", *WARNINGS, Path(__file__).with_name("musl_user.c")]
    pool = [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lweave"]
    crossing.run(*compiler, "-shared", "-fPIC", *pool, "-o", folder / "user.so")
    crossing.run(*compiler, "-DLOADER", "-o", folder / "loader")
    for threads in ("1", "4"):
        environment = {**os.environ, "WEAVEPY_NUM_THREADS": threads}
        crossing.run(folder / "loader", folder / "user.so", env=environment, timeout=120)


def check_openmp(package: Path) -> None:
    """Its sources compile, but musl could not run them, so it is left out."""
    assert not (package / "lib/openmp").exists()
    flags = ["-fsyntax-only", "-std=c11", "-D_GNU_SOURCE", "-Icsrc", "-Icsrc/include", *WARNINGS]
    crossing.run("musl-gcc", *flags, *crossing.ROOT.glob("csrc/openmp/*.c"), cwd=crossing.ROOT)


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    package = build(folder)
    check_modules(package)
    check_late_loading(package, folder)
    check_openmp(package)
    print("the package builds for musl, and its loader takes it")


if __name__ == "__main__":
    main()
