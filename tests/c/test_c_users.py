"""C programs build against the package as a user has it: the examples, and the manual's blocks."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run_command

import weavepy as wp

pytestmark = pytest.mark.skipif(
    not (shutil.which("make") and shutil.which("cc")), reason="needs make and a C compiler"
)
STRICT = ["-O2", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
MANUAL = (ROOT / "docs" / "c-api.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    out = tmp_path_factory.mktemp("examples")
    settings = [f"PYTHON={sys.executable}", f"OUT={out}", f"CFLAGS={' '.join(STRICT)}"]
    run_command(["make", "-C", ROOT / "examples" / "c", *settings], env={"MAKEFLAGS": None})
    return out


def figures_on_any_pool(program):
    outputs = {run_command([program], env={"WEAVEPY_NUM_THREADS": n}).stdout for n in (1, 2, 36)}
    assert len(outputs) == 1
    return {name: float(value) for name, value in map(str.split, outputs.pop().splitlines())}


def test_basics_agree_with_numpy(examples):
    values = 1 / np.arange(1_000_000, 0, -1)
    expected = {"sum": values.sum(), "median": values[500_000]}
    assert figures_on_any_pool(examples / "basics") == pytest.approx(expected, rel=1e-13)


def test_the_wavefront_agrees_with_numpy(examples):
    rod = np.pad(np.arange(16 * 4096) % 1000.0, 1)
    for _ in range(200):
        rod[1:-1] += 0.25 * np.diff(rod, 2)
    expected = {"squares": np.square(rod).sum()}
    assert figures_on_any_pool(examples / "wavefront") == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("block", re.findall(r"^```c\n(.*?)^```", MANUAL, re.M | re.S), ids=len)
def test_the_manuals_programs_run(block, tmp_path):
    (tmp_path / "main.c").write_text(block)
    library = wp.get_library_dir()
    flags = [f"-I{wp.get_include()}", f"-L{library}", f"-Wl,-rpath,{library}", "-lweave"]
    run_command([os.environ.get("CC", "cc"), *STRICT, "main.c", *flags], cwd=tmp_path)
    run_command([tmp_path / "a.out"])


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_is_also_cpp():
    run_command(
        ["c++", "-fsyntax-only", "-Wall", "-Werror", "-xc++", f"{wp.get_include()}/weave.h"]
    )


def test_the_library_exports_the_headers_functions_and_the_manual_names_them_all():
    header = Path(wp.get_include(), "weave.h").read_text()
    declared = set(re.findall(r"^WEAVE_API [^(]*?(\w+)(?:\(| WEAVE_QUICK_TLS;)", header, re.M))
    listing = run_command(["nm", "-D", "--defined-only", f"{wp.get_library_dir()}/libweave.so.1"])
    exported = {line.split()[-1] for line in listing.stdout.splitlines()}
    assert {name for name in exported if not name.startswith(("weave_private_", "_"))} == declared
    assert declared <= set(re.findall(r"weave_\w+", MANUAL))
