"""What users wrote, built and stored with release 0.1.0 works today."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT, run_command
from test_docs import python_of

import weavepy as wp
from weavepy.bench import storage

RELEASE = "ad9d8ae"
PAGES = "benchmarks contractions ecosystem fusion gradients loops nn numerics openmp operations"
PAGES = ["README.md", *(f"docs/{name}.md" for name in f"{PAGES} profiling".split())]
# Written by that release's `weavepy bench --json`, on a busy machine.
RESULTS = Path(__file__).with_name("first_release_results.json")
# The one result that has changed on purpose: see the changelog.
UNTAKEN_BRANCH = "wp.grad(lambda v: np.where(v > 0, np.sqrt(v), 0).sum())(v)[1]"
CC = [*shlex.split(os.environ.get("CC", "cc")), "-O1", "-pthread"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with its sources."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs the git history")
    folder = tmp_path_factory.mktemp("release")
    run_command(["git", "archive", "--output", folder / "sources.tar", RELEASE], cwd=ROOT)
    run_command(["tar", "-xf", "sources.tar"], cwd=folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_programs_of_its_manual_run(page, release, tmp_path):
    program = python_of((release / page).read_text(encoding="utf-8"))
    assert program
    program = program.replace(f"assert np.isnan({UNTAKEN_BRANCH})", f"assert {UNTAKEN_BRANCH} == 0")
    (tmp_path / "page.py").write_text(program, encoding="utf-8")
    run_command([sys.executable, "page.py"], cwd=tmp_path)


@pytest.fixture(scope="module")
def library(release):
    """Its libweave."""
    sources = [*release.glob("csrc/platform/*.c"), *release.glob("csrc/scheduler/*.c")]
    flags = ["-std=c11", "-D_GNU_SOURCE", "-fvisibility=hidden", "-Icsrc", "-Icsrc/include"]
    linking = ["-shared", "-fPIC", "-Wl,-soname,libweave.so.1", "-o", "libweave.so.1", "-ldl"]
    run_command([*CC, *flags, *sources, *linking], cwd=release)
    return release / "libweave.so.1"


@pytest.mark.slow
def test_c_programs_built_against_it_print_the_same_unrebuilt(release, library, tmp_path):
    manual = (release / "docs" / "c-api.md").read_text(encoding="utf-8")
    programs = re.findall(r"^```c\n(.*?)^```", manual, re.M | re.S)
    programs += [path.read_text() for path in release.glob("examples/c/*.c")]
    assert len(programs) == 4
    for program in programs:
        (tmp_path / "main.c").write_text(program)
        run_command([*CC, f"-I{release}/csrc/include", "main.c", library, "-lm"], cwd=tmp_path)
        outputs = set()
        for folder in (release, wp.get_library_dir()):
            env = {"LD_LIBRARY_PATH": folder, "WEAVEPY_NUM_THREADS": 3}
            loaded = run_command(["ldd", tmp_path / "a.out"], env=env).stdout
            assert f"{folder}/libweave.so.1" in loaded
            outputs.add(run_command([tmp_path / "a.out"], env=env, cwd=tmp_path).stdout)
        assert len(outputs) == 1


@pytest.mark.slow
def test_every_function_of_its_header_is_still_exported(release):
    header = (release / "csrc" / "include" / "weave.h").read_text()
    declared = set(re.findall(r"^WEAVE_API [^(]*?(weave_\w+)\(", header, re.M))
    today = Path(wp.get_library_dir(), "libweave.so.1")
    exported = run_command(["nm", "--dynamic", "--defined-only", today]).stdout.split()
    assert "weave_for" in declared
    assert declared - set(exported) == set()


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


def test_its_benchmark_results_load_whole():
    stored = json.loads(RESULTS.read_text())
    loaded = json.loads(storage.dumps(storage.read(RESULTS)))
    assert leaves(stored) - leaves(loaded | {"version": stored["version"]}) == set()
    shown = run_command([sys.executable, "-m", "weavepy", "bench", "--load", RESULTS]).stdout
    for case in stored["cases"]:
        assert case["workload"] in shown
        assert all(each["contender"] in shown for each in case["measurements"])
