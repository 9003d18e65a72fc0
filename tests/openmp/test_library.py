"""The built library's entries, and `install()`."""

import re
import shutil
import signal
import textwrap
from pathlib import Path

import pytest
from openmp_rig import DEFAULTS, TEAM_SIZE, build, bundle, weavepy_run
from support import ROOT, run_child, run_command

from weavepy.openmp.stubs import RUNTIME

PRELUDE = """
import ctypes, os, sys
from pathlib import Path
import weavepy as wp

def libgomps():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in lines if "/libgomp" in line}
"""


def run_python(code, **options):
    return run_child(PRELUDE + textwrap.dedent(code), env=DEFAULTS, **options)


def exports(library):
    listing = run_command(["nm", "--dynamic", "--defined-only", library]).stdout
    return {line.split()[-1] for line in listing.splitlines()}


@pytest.fixture(scope="module")
def plain_library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("openmp") / "plain.so", TEAM_SIZE, "-shared", "-fPIC")


def test_it_exports_what_libgomp_12_does_and_only_entries_besides():
    if not shutil.which("gcc") or run_command(["gcc", "-dumpversion"]).stdout.strip() != "12":
        pytest.skip("needs gcc 12")
    system = run_command(["gcc", "-print-file-name=libgomp.so.1"]).stdout.strip()
    assert exports(RUNTIME) >= exports(system)
    for symbol in exports(RUNTIME) - exports(system) - {"dlopen", "dlclose"}:
        assert symbol.startswith(("OMP_", "GOMP_", "omp_")) or symbol.endswith("VERSION")


def test_nothing_finds_it_by_accident():
    for library in (ROOT / "weavepy").rglob("*.so*"):
        if library.name != "libweave.so" and shutil.which("readelf"):
            dynamic = run_command(["readelf", "-d", library]).stdout
            for folder in ":".join(re.findall(r"r(?:un)?path: \[(.*)\]", dynamic)).split(":"):
                assert not Path(
                    folder.replace("$ORIGIN", str(library.parent)), RUNTIME.name
                ).exists()


def test_an_entry_that_is_not_implemented_aborts_with_its_name(tmp_path):
    source = "int main(void) { int x = 1;\n#pragma acc serial copy(x)\nx = 0;\nreturn x; }"
    done = weavepy_run(build(tmp_path / "offload", source, "-fopenacc"), check=False, cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT
    assert "does not support GOACC_parallel_keyed" in done.stderr


def test_install_captures_every_name_and_importing_captures_none(tmp_path, plain_library):
    package = bundle(tmp_path, "libgomp-0123abcd.so.1.0.0")
    run_python(f"""
        sys.path.append({str(tmp_path)!r})
        import weavepy.openmp
        assert not libgomps()
        wp.openmp.install()
        wp.openmp.install()
        os.environ["OMP_NUM_THREADS"] = "3"
        assert ctypes.CDLL({str(package)!r}).team_size() == 3
        assert ctypes.CDLL({str(plain_library)!r}).team_size() == 3
        assert ctypes.CDLL("libgomp.so.1.0.0").omp_get_max_threads() == 3
        assert libgomps() == {{{str(RUNTIME)!r}}}
    """)


def test_a_copy_that_was_not_foreseen_is_loaded_but_not_called(tmp_path):
    package = bundle(tmp_path, "libgomp-0123abcd.so.1.0.0")
    run_python(f"""
        wp.openmp.install()
        ctypes.CDLL("libgomp.so.1").omp_set_num_threads(3)
        assert ctypes.CDLL({str(package)!r}).team_size() == 3
        assert len(libgomps()) == 2
    """)


@pytest.mark.parametrize("bundled", [False, True])
def test_installing_too_late_names_the_library(tmp_path, plain_library, bundled):
    library = bundle(tmp_path, "libgomp-0123abcd.so.1.0.0") if bundled else plain_library
    done = run_python(
        f"""
        ctypes.CDLL({str(library)!r})
        print(*libgomps())
        wp.openmp.install()
        """,
        check=False,
    )
    assert re.search(f"RuntimeError: .* {re.escape(done.stdout.strip())} is already", done.stderr)


def test_threadpoolctl_controls_it_and_a_forked_child_works(plain_library):
    pytest.importorskip("threadpoolctl")
    run_python(f"""
        import threadpoolctl
        wp.openmp.install()
        library = ctypes.CDLL({str(plain_library)!r})
        found = [p for p in threadpoolctl.threadpool_info() if p["user_api"] == "openmp"]
        assert [pool["filepath"] for pool in found] == [{str(RUNTIME)!r}]
        with threadpoolctl.threadpool_limits(5, "openmp"):
            assert library.team_size() == 5
            if os.fork() == 0:
                os._exit(library.team_size())
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
        assert library.team_size() == found[0]["num_threads"]
    """)


def test_python_exits_while_daemon_threads_run_regions(plain_library):
    run_python(f"""
        import threading
        wp.openmp.install()
        library = ctypes.CDLL({str(plain_library)!r})
        running = threading.Barrier(4)

        def work():
            library.omp_set_num_threads(3)
            assert library.team_size() == 3
            running.wait()
            while True:
                library.team_size()

        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        running.wait(60)
    """)
