"""Tries each native part of an installed weavepy. Run it with that installation's Python."""

import ctypes
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

import weavepy as wp

package = Path(wp.__file__).resolve().parent
assert package.is_relative_to(Path(sysconfig.get_path("platlib")).resolve()), package
assert (package / "py.typed").is_file()
assert Path(wp.get_include(), "weave.h").is_file()
scheduler = "libweave.dylib" if sys.platform == "darwin" else "libweave.so.1"
assert Path(wp.get_library_dir(), scheduler).is_file()

assert wp.parallel_reduce(1000, lambda start, stop: sum(range(start, stop)), int.__add__) == 499500
assert wp.spawn(pow, 2, 10).result(timeout=60) == 1024

x = np.linspace(-3, 3, 300_001)
np.testing.assert_allclose(wp.fuse(lambda x: np.exp(x).sum())(x), np.exp(x).sum(), rtol=1e-12)

command = Path(sysconfig.get_path("scripts"), "weavepy")
subprocess.run([command, "info"], check=True)
subprocess.run([command, "bench", "add", "-c", "weavepy,numpy", "-r", "1", "-q"], check=True)

status = subprocess.run([command, "run", "--", sys.executable, "-c", "exit(7)"]).returncode
has_openmp = platform.libc_ver()[0] == "glibc"
assert status == (7 if has_openmp else 126)
if has_openmp:
    # Our OpenMP library answers under libgomp's name, and shares the one copy of the scheduler.
    wp.openmp.install()
    assert ctypes.CDLL("libgomp.so.1").omp_get_max_threads() >= 1
    mapped = {
        Path(line.split(maxsplit=5)[-1])
        for line in Path("/proc/self/maps").read_text().splitlines()
    }
    assert [path.parent for path in mapped if path.name.startswith("libweave")] == [package / "lib"]
    runtimes = [
        path for path in mapped if path.name == "libgomp.so.1" or "libgomp.so.1." in path.name
    ]
    assert any(path.is_relative_to(package) for path in runtimes), runtimes
print("the installation works")
