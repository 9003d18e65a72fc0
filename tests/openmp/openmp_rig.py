"""Runs programs on the system's libgomp, under `weavepy run`, or after `install()`."""

import shutil
import sys

import pytest
from support import run_command

RUN = [sys.executable, "-m", "weavepy", "run"]
# Whatever the suite's own environment says, each test starts from the defaults.
DEFAULTS = dict.fromkeys(["OMP_NUM_THREADS", "WEAVEPY_NUM_THREADS", "WEAVEPY_OPENMP_MODE"])

TEAM_SIZE = """
#include <omp.h>
int team_size(void) {
    int size = 0;
    #pragma omp parallel reduction(+: size)
    size++;
    return size;
}
"""


def weavepy_run(*words, env=None, **options):
    return run_command([*RUN, *words], env={**DEFAULTS, **(env or {})}, **options)


def build(path, source, *flags, compiler="gcc"):
    """Compiles as a user would, against the compiler's own runtime unless `flags` name another."""
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    file = path.with_suffix(".cpp" if compiler.endswith("++") else ".c")
    file.write_text(source)
    run_command([compiler, "-O1", "-fopenmp", file, "-o", path, *flags])
    return path


def bundle(folder, soname):
    """A package as auditwheel leaves it: a library, and its own libgomp under another name.

    That copy would give every region one member.
    """
    libraries = folder / "package.libs"
    libraries.mkdir(parents=True)
    versions = folder / "versions"
    versions.write_text("GOMP_4.0 { GOMP_parallel; };")
    serial = "void GOMP_parallel(void (*function)(void *), void *data) { function(data); }"
    shared = ["-shared", "-fPIC", "-Wl,--as-needed"]
    naming = [f"-Wl,-soname,{soname}", f"-Wl,--version-script={versions}"]
    copy = build(folder / "copy.so", serial, *shared, *naming).rename(libraries / soname)
    return build(folder / "package.so", TEAM_SIZE, *shared, copy, f"-Wl,-rpath,{libraries}")
