"""Programs that are linked to LLVM's runtime. The Makefile runs the C tests on this ABI too."""

import signal

import pytest
from openmp_rig import DEFAULTS, TEAM_SIZE, build, weavepy_run
from support import run_child, run_command

SHARED = ["-shared", "-fPIC"]
MAIN = """
#include <stdio.h>
#include <stdlib.h>
int team_size(void);
int main(void) {
    printf("%d", team_size());
    return !system("grep -Eq 'lib(omp|iomp5)[.-]' /proc/$PPID/maps");
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("llvm") / "team.so", TEAM_SIZE, *SHARED, compiler="clang")


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_a_program_linked_to_libomp_runs_on_us_alone(tmp_path, compiler):
    linking = ["-Wl,--as-needed", "-l:libomp.so.5"]
    program = build(tmp_path / "program", TEAM_SIZE + MAIN, *linking, compiler=compiler)
    assert run_command([program], check=False).returncode == 1
    done = weavepy_run("--threads", "3", "--stats", program)
    assert done.stdout == "3"
    assert "1 OpenMP region ran in program" in done.stderr


def test_a_library_that_names_no_versions_sees_its_own_team(tmp_path):
    source = """
        #include <omp.h>
        int team_size(void) {
            int seen = 0;
            omp_lock_t lock;
            omp_init_lock(&lock);
            #pragma omp parallel
            {
                omp_set_lock(&lock);
                seen |= 1 << omp_get_thread_num();
                omp_unset_lock(&lock);
            }
            return seen;
        }
    """
    # As with MKL, the program names the runtime and the library does not.
    code = build(tmp_path / "code.o", source, "-c", "-fPIC", compiler="clang")
    run_command(["clang", "-shared", code, "-o", tmp_path / "bare.so"])
    program = build(tmp_path / "program", MAIN, tmp_path / "bare.so", compiler="clang")
    assert weavepy_run("--threads", "3", program).stdout == str(0b111)


@pytest.mark.parametrize(("outer", "inner"), [("gcc", "clang"), ("clang", "gcc")])
def test_code_from_both_compilers_shares_one_region(tmp_path, outer, inner):
    work = """
        #include <omp.h>
        void NAME(int *total, omp_nest_lock_t *lock) {
            #pragma omp for schedule(dynamic) nowait
            for (int i = 0; i < 100; i++)
                #pragma omp task
                {
                    omp_set_nest_lock(lock);
                    *total += omp_get_num_threads();
                    omp_unset_nest_lock(lock);
                }
            #pragma omp single
            #pragma omp task depend(inout: total[1])
            total[1]++;
        }
    """
    main = """
        #include <stdio.h>
        void theirs(int *, omp_nest_lock_t *);
        int main(void) {
            int total[2] = {0};
            omp_nest_lock_t lock;
            omp_init_nest_lock(&lock);
            #pragma omp parallel num_threads(3)
            for (int i = 0; i < 5; i++)
                ours(total, &lock), theirs(total, &lock);
            printf("%d %d", total[0], total[1]);
        }
    """
    other = build(tmp_path / "other.so", work, *SHARED, "-DNAME=theirs", compiler=inner)
    program = build(tmp_path / "program", work + main, other, "-DNAME=ours", compiler=outer)
    assert weavepy_run(program).stdout == "3000 10"


@pytest.mark.parametrize("flags", [[], ["-fnoopenmp-use-tls"]])
def test_objects_in_tasks_and_threadprivate_variables_are_made_and_destroyed(tmp_path, flags):
    source = """
        #include <omp.h>
        #include <stdio.h>
        static int alive, wrong;
        struct counted {
            int value = 7;
            counted() { __sync_fetch_and_add(&alive, 1); }
            counted(const counted &other) : counted() { value = other.value; }
            ~counted() { __sync_fetch_and_sub(&alive, 1); }
        };
        static counted own;
        static int plain = 5;
        #pragma omp threadprivate(own, plain)
        int main() {
            for (int round = 0; round < 2; round++) {
                #pragma omp parallel num_threads(3) reduction(+: wrong)
                {
                    int added = round * omp_get_thread_num();
                    wrong += own.value != 7 + added || plain != 5 + added;
                    own.value += omp_get_thread_num();
                    plain += omp_get_thread_num();
                }
            }
            int before = alive, last = 0;
            #pragma omp parallel num_threads(3)
            #pragma omp single
            {
                counted local;
                #pragma omp taskloop firstprivate(local) lastprivate(last) grainsize(1)
                for (int i = 0; i < 500; i++)
                    last = i + local.value++;
                for (int i = 0; i < 500; i++)
                    #pragma omp task firstprivate(local) if(i % 2)
                    local.value++;
            }
            printf("%d %d %d", wrong, alive - before, last);
        }
    """
    program = build(tmp_path / "program", source, *flags, compiler="clang++")
    assert weavepy_run(program).stdout == "0 0 506"


def test_install_stands_in_for_each_name(library):
    code = f"""
        import ctypes, weavepy
        weavepy.openmp.install()
        for threads, name in enumerate(["libomp.so", "libomp.so.5", "libiomp5.so"], 3):
            ctypes.CDLL(name).omp_set_num_threads(threads)
            assert ctypes.CDLL({str(library)!r}).team_size() == threads
        assert "/libomp" not in open("/proc/self/maps").read()
    """
    run_child(code, env=DEFAULTS)


def test_a_late_install_leaves_libomp_its_users_and_says_so(tmp_path, library):
    other = build(tmp_path / "other.so", TEAM_SIZE, *SHARED)
    code = f"""
        import ctypes, os, weavepy
        system = ctypes.CDLL(None)
        assert system.dlopen({bytes(library)!r}, os.RTLD_LAZY)
        weavepy.openmp.install()
        ctypes.CDLL("libomp.so.5").omp_set_num_threads(3)
        ctypes.CDLL("libgomp.so.1").omp_set_num_threads(5)
        assert ctypes.CDLL({str(library)!r}).team_size() == 3
        assert ctypes.CDLL({str(other)!r}).team_size() == 5
    """
    assert "libomp.so.5 is already loaded, so" in run_child(code, env=DEFAULTS).stderr


def test_an_entry_that_we_lack_stops_the_program_with_its_name(tmp_path):
    source = "void __kmpc_get_taskid(void); int main(void) { __kmpc_get_taskid(); }"
    done = weavepy_run(build(tmp_path / "program", source, compiler="clang"), check=False)
    assert done.returncode == 127
    assert "__kmpc_get_taskid" in done.stderr


def test_a_command_that_offloads_keeps_its_runtime_and_its_children_are_stopped(tmp_path):
    source = "int __kmpc_get_target_offload(void); int main(void) { __kmpc_get_target_offload(); }"
    named = build(tmp_path / "offload.so", "", *SHARED, "-Wl,-soname,libomptarget.so")
    named = named.rename(tmp_path / "libomptarget.so")
    program = build(tmp_path / "program", source, named, f"-Wl,-rpath,{tmp_path}", compiler="clang")
    assert "offloads to a device, so it runs on its own" in weavepy_run(program).stderr
    done = weavepy_run("env", program, check=False, cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT
    assert "offloads through libomptarget" in done.stderr
