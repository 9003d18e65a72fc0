"""The installed headers work in users' programs, with each compiler and without a warning."""

import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, run_command

import weavepy as wp

MANUAL = (ROOT / "docs" / "c-api.md").read_text(encoding="utf-8")
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pthread"]


def block_with(word):
    blocks = re.findall(r"^```c(?:pp)?\n(.*?)^```", MANUAL, re.M | re.S)
    return next(block for block in blocks if word in block)


def build_and_run(compiler, flags, source, folder):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    library = wp.get_library_dir()
    found = [f"-I{wp.get_include()}", f"-L{library}", f"-Wl,-rpath,{library}", "-lweave"]
    run_command([compiler, *STRICT, *flags, source, *found], cwd=folder)
    return run_command([folder / "a.out"], env={"WEAVEPY_NUM_THREADS": 3}).stdout


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_inline_fork_at_any_optimisation(compiler, level, tmp_path):
    (tmp_path / "main.c").write_text(block_with("weave_fork("))
    build_and_run(compiler, ["-std=c99", "-Wconversion", level], "main.c", tmp_path)


@pytest.mark.parametrize(("compiler", "standard"), [("g++", "c++17"), ("clang++", "c++20")])
def test_lambdas_and_their_exceptions(compiler, standard, tmp_path):
    flags = [f"-std={standard}", "-Wconversion", "-O2"]
    source = ROOT / "tests" / "c" / "test_cpp.cpp"
    assert build_and_run(compiler, flags, source, tmp_path) == "weave.hpp works\n"


def test_the_manuals_cpp_program_runs(tmp_path):
    (tmp_path / "main.cpp").write_text(block_with("weave.hpp"))
    build_and_run("g++", ["-std=c++17"], "main.cpp", tmp_path)


def test_the_layout_that_programs_compile_in_is_frozen(tmp_path):
    words = {
        "sizeof(weave_frame)": 8,
        "offsetof(weave_frame, function)": 0,
        "offsetof(weave_frame, context)": 1,
        "offsetof(weave_frame, older)": 2,
        "offsetof(weave_frame, stack)": 3,
        "offsetof(weave_fork_list, newest)": 0,
        "offsetof(weave_fork_list, limit)": 1,
    }
    checks = [f'_Static_assert({what} == {n} * sizeof(void *), "");' for what, n in words.items()]
    (tmp_path / "main.c").write_text(
        "\n".join(["#include <weave.h>", *checks, "int main(void) {}"])
    )
    build_and_run("gcc", ["-std=c11"], "main.c", tmp_path)


def test_the_pxd_declares_what_the_header_offers():
    header = Path(wp.get_include(), "weave.h").read_text().partition("/* The rest is compiled")[0]
    names = re.compile(r"\b(?:weave|WEAVE)_\w+")
    offered = set(names.findall(header)) - {"WEAVE_H", "WEAVE_API", "WEAVE_IN_HEADER"}
    assert set(names.findall(Path(wp.get_include(), "weave.pxd").read_text())) == offered
