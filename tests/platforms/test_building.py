"""setup.py builds in parallel, and stops in one sentence on a system that it does not support."""

import sys

import pytest
from platforms import crossing
from support import run_command

# It makes empty files, fails as a linker does on a missing library, and is slow to make one.
COMPILER = """
for word; do
    case $previous in -o) output=$word ;; esac
    case $word in -l:*) test -e "build/lib/weavepy/lib/${word#-l:}" || exit 1 ;; esac
    previous=$word
done
case $output in *.so.1) sleep 0.3 ;; *$BROKEN) exit 1 ;; esac
: > "$output"
"""


def run_setup(tree, platform, *arguments, env=None, **settings):
    env = {**crossing.environment(tree, platform, **settings), **(env or {})}
    unset = dict.fromkeys(("CC", "LDSHARED"))
    command = [sys.executable, "setup.py", "--quiet", *arguments]
    return run_command(command, env={**unset, **env}, cwd=tree, check=False)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    pytest.importorskip("setuptools", minversion="77")
    return crossing.copy_checkout(tmp_path_factory.mktemp("tree"))


def build_with_four_jobs(tree, broken):
    compiler = str(crossing.write_script(tree / "cc", COMPILER))
    arguments = ["build_ext", "-j4", "--force", "--build-lib", "build/lib"]
    settings = {"CC": compiler, "LDSHARED": compiler, "HOST_GNU_TYPE": "x86_64-pc-linux-gnu"}
    return run_setup(tree, "linux-x86_64", *arguments, env={"BROKEN": broken}, **settings)


def test_four_jobs_link_nothing_before_its_libraries(tree):
    result = build_with_four_jobs(tree, broken="nothing")
    assert result.returncode == 0, result.stderr
    package = tree / "build/lib/weavepy"
    assert all(any(package.glob(f"{name}.*so")) for name in crossing.MODULES)
    assert (package / "lib/openmp/stub.so").exists()


def test_a_library_that_fails_ends_a_parallel_build(tree):
    result = build_with_four_jobs(tree, broken="platform/posix.o")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("platform", "pointer_bytes", "named"),
    [
        ("win-amd64", 8, "win-amd64"),
        ("freebsd-14.1-RELEASE-amd64", 8, "freebsd-14.1-RELEASE-amd64"),
        ("ios-13.0-arm64-iphoneos", 8, "ios-13.0-arm64-iphoneos"),
        ("linux-ppc64le", 8, "linux-ppc64le"),
        ("linux-x86_64", 4, "a 32-bit Python"),
    ],
)
def test_another_system_is_refused_in_one_sentence(tree, platform, pointer_bytes, named):
    result = run_setup(tree, platform, "egg_info", SIZEOF_VOID_P=pointer_bytes)
    needs = "weavepy needs 64-bit CPython on Linux or macOS, on x86-64 or ARM"
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"{needs}, not {named}.\n"
