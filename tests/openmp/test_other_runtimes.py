"""A library is wholly on our runtime, or is named and wholly on another, or stops the process."""

import signal
import sys

import pytest
from openmp_rig import TEAM_SIZE, build, weavepy_run
from support import run_command

SHARED = ["-shared", "-fPIC", "-Wl,--as-needed"]
# It has a fork that we lack, and runs the second member on a thread of its own.
RIVAL = """
#include <pthread.h>
static _Thread_local int number;
int omp_get_thread_num(void) { return number; }
static void *second(void *body) { number = 1; ((void (*)(void))body)(); return 0; }
void GOMP_future_fork(void (*body)(void)) {
    pthread_t thread;
    pthread_create(&thread, 0, second, body);
    pthread_join(thread, 0);
}
void GOMP_parallel(void (*body)(void *), void *data) { body(data); }
"""
SPLIT = """
int omp_get_thread_num(void);
void GOMP_future_fork(void (*)(void));
static int seen;
static void body(void) { seen = omp_get_thread_num(); }
int work(void) { GOMP_future_fork(body); return seen; }
"""
LOADER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
    int (*work)(void) = dlsym(dlopen(words[1], atoi(words[2])), "work");
    printf("%d", work());
    return fflush(stdout);
}
"""
LAZY, NOW, DEEPBIND = 1, 2, 8
PRINT_SIZE = '#include <stdio.h>\nint main(void) { printf("%d", team_size()); }'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rivals")
    rival = build(folder / "rival.so", RIVAL, *SHARED, "-Wl,--hash-style=sysv")
    build(folder / "split.so", SPLIT, *SHARED, rival)
    build(folder / "loader", LOADER, "-fno-openmp", "-ldl")
    return folder


@pytest.mark.parametrize("binding", [LAZY, NOW])
def test_a_library_split_between_two_runtimes_stops_before_it_has_a_result(folder, binding):
    command = [folder / "loader", folder / "split.so", str(binding)]
    assert run_command(command).stdout == "1"
    done = weavepy_run(*command, check=False, cwd=folder)
    assert (done.returncode, done.stdout) == (-signal.SIGABRT, "")
    assert f"{folder}/split.so has two OpenMP runtimes" in done.stderr
    assert f"GOMP_future_fork from {folder}/rival.so and omp_get_thread_num from" in done.stderr


def test_a_split_program_stops_before_main(folder):
    source = SPLIT + '#include <stdio.h>\nint main(void) { puts("main"); fflush(0); work(); }'
    program = build(folder / "program", source, folder / "rival.so")
    done = weavepy_run(program, check=False, cwd=folder)
    assert (done.returncode, done.stdout) == (-signal.SIGABRT, "")


def test_our_fork_with_a_routine_of_another_runtime_stops(folder):
    rival = build(folder / "newer.so", RIVAL + "int omp_future(void) { return 0; }", *SHARED)
    source = (
        TEAM_SIZE + "int omp_future(void); int work(void) { return team_size() + omp_future(); }"
    )
    library = build(folder / "user.so", source, *SHARED, rival)
    done = weavepy_run(folder / "loader", library, str(LAZY), check=False, cwd=folder)
    assert done.returncode == -signal.SIGABRT
    assert f"takes omp_future from {rival}" in done.stderr


@pytest.mark.parametrize("binding", [LAZY, NOW])
def test_a_library_wholly_on_another_runtime_is_right_and_is_named_once(folder, binding):
    done = weavepy_run("--stats", folder / "loader", folder / "split.so", str(binding | DEEPBIND))
    assert done.stdout == "1"
    assert done.stderr.count("split.so runs on another OpenMP runtime") == 1
    assert f"split.so: another runtime ({folder}/rival.so)" in done.stderr


@pytest.mark.parametrize("linking", [["-static"], ["-Wl,--as-needed", "-l:libgomp.a"]])
def test_a_runtime_linked_into_the_program_is_named(tmp_path, linking):
    program = build(tmp_path / "program", TEAM_SIZE + PRINT_SIZE, *linking)
    done = weavepy_run("--threads", "3", program)
    assert done.stdout == "3"
    [message] = done.stderr.splitlines()
    assert str(program) in message
    assert "OpenMP runtime" in message


def test_a_tool_that_wraps_the_fork_is_no_rival(folder):
    wrapper = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        typedef void fork_fn(void *, void *, unsigned, unsigned);
        void GOMP_parallel(void *body, void *data, unsigned threads, unsigned flags) {
            ((fork_fn *)dlsym(RTLD_NEXT, "GOMP_parallel"))(body, data, threads, flags);
        }
    """
    tool = build(folder / "tool.so", wrapper, *SHARED)
    program = build(folder / "wrapped", TEAM_SIZE + PRINT_SIZE)
    done = weavepy_run("--threads", "3", program, env={"LD_PRELOAD": tool})
    assert (done.stdout, done.stderr) == ("3", "")


def test_a_program_without_openmp_is_not_named():
    assert weavepy_run(sys.executable, "-c", "pass").stderr == ""


@pytest.mark.parametrize(
    ("name", "size"),
    [("libiomp5.so", 3), ("libgomp-0a1b.so.1.0.0", 3), ("libompd.so", 7), ("libomp.so.old", 7)],
)
def test_a_runtime_that_is_opened_by_its_path_is_ours(tmp_path, name, size):
    source = "int omp_get_max_threads(void) { return 7; }"
    copy = build(tmp_path / "copy.so", source, *SHARED).rename(tmp_path / name)
    script = f"""if True:
        import ctypes
        size = ctypes.CDLL("{copy}").omp_get_max_threads()
        print(size, "{copy}" in open("/proc/self/maps").read())
        ctypes.CDLL("{tmp_path}/missing/{name}")
    """
    done = weavepy_run("--threads", "3", sys.executable, "-S", "-c", script, check=False)
    assert done.stdout == f"{size} {size == 7}\n"
    assert f"missing/{name}: cannot open" in done.stderr


def test_other_libraries_are_still_sought_on_the_openers_own_path(tmp_path, folder):
    (tmp_path / "plugins").mkdir()
    build(tmp_path / "plugins/plugin.so", "int value = 5;", *SHARED)
    source = """#include <dlfcn.h>
        int work(void) { return *(int *)dlsym(dlopen("plugin.so", RTLD_NOW), "value"); }"""
    opener = build(tmp_path / "opener.so", source, *SHARED, "-ldl", "-Wl,-rpath,$ORIGIN/plugins")
    assert weavepy_run(folder / "loader", opener, str(NOW)).stdout == "5"
