"""`weavepy run`, on programs that know nothing of it."""

import json
import os
import re
import resource
import shutil
import signal

import pytest
from openmp_rig import TEAM_SIZE, build, bundle, weavepy_run
from support import ROOT, run_command

from weavepy.openmp import preloading

MAIN = '#include <stdio.h>\nint main(void) { team_size(); printf("%d", team_size()); return 0; }'


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("openmp") / "program", TEAM_SIZE + MAIN)


def test_a_grandchild_runs_on_our_runtime_with_the_threads_asked_for(program):
    script = f"{program}; echo; {program}; true"
    done = weavepy_run("--threads", "5", "--stats", "--", "bash", "-c", script)
    assert done.stdout == "5\n5"
    assert done.stderr.count("2 OpenMP regions ran in program") == 2
    assert "program: claiming (no per-thread state)" in done.stderr
    assert "0 OpenMP regions ran in bash" in done.stderr


def test_the_default_follows_the_usable_cores_and_nothing_is_printed(program):
    done = weavepy_run("--", "taskset", "-c", str(min(os.sched_getaffinity(0))), program)
    assert (done.stdout, done.stderr) == ("1", "")


@pytest.mark.parametrize(
    ("extra", "options", "mode"),
    [
        ("int mine;\n#pragma omp threadprivate(mine)\n", [], "strict (may have per-thread state)"),
        ("#include <pthread.h>\nvoid *mine(void) { return pthread_getspecific(0); }", [], "strict"),
        ("", ["--mode", "strict"], "strict (as asked)"),
        ("_Thread_local int mine;", ["--mode", "claiming"], "claiming (as asked)"),
    ],
)
def test_the_mode_is_strict_at_any_sign_of_per_thread_state(tmp_path, extra, options, mode):
    program = build(tmp_path / "program", TEAM_SIZE + MAIN + "\n" + extra)
    assert f"program: {mode}" in weavepy_run("--stats", *options, program).stderr


def test_threadprivate_data_of_another_library_makes_its_user_strict(tmp_path):
    owner = build(tmp_path / "owner.so", "_Thread_local int mine;", "-shared", "-fPIC")
    user = "\nextern _Thread_local int mine;\nint get(void) { return mine; }"
    program = build(tmp_path / "program", TEAM_SIZE + MAIN + user, owner)
    assert "program: strict" in weavepy_run("--stats", "--", program).stderr


@pytest.mark.parametrize(
    ("pragma", "mode"), [("#pragma omp threadprivate(mine)", "strict"), ("", "claiming")]
)
def test_the_mode_follows_the_state_that_a_callee_keeps_to_itself(tmp_path, pragma, mode):
    shared = ["-shared", "-fPIC"]
    source = f"static int mine;\n{pragma}\nint *inner(void) {{ return &mine; }}"
    inner = build(tmp_path / "inner.so", source, *shared)
    source = "int *inner(void); int *outer(void) { return inner(); }"
    outer = build(tmp_path / "libouter.so.2", source, *shared, inner, "-Wl,-soname,libouter.so.2")
    source = TEAM_SIZE + MAIN + "\nint *outer(void); int get(void) { return *outer(); }"
    program = build(tmp_path / "program", source, outer, f"-Wl,-rpath,{tmp_path}")
    assert f"program: {mode}" in weavepy_run("--stats", program).stderr


def test_a_library_that_takes_the_place_of_an_unloaded_one_gets_its_own_mode(tmp_path):
    # The two differ only in a name that they import, so their regions lie at the same address.
    source = TEAM_SIZE + "int CALL(void); int other(void) { return CALL(); }"
    libraries = []
    for call in ("getpid", "gettid"):
        (tmp_path / call).mkdir()
        flags = ["-shared", "-fPIC", f"-DCALL={call}"]
        libraries.append(build(tmp_path / call / "plugin.so", source, *flags))
    host = """#include <dlfcn.h>
        #include <omp.h>
        int main(int count, char **paths) {
            omp_set_num_threads(2);
            for (int i = 1; i < count; i++) {
                void *plugin = dlopen(paths[i], RTLD_NOW);
                if (((int (*)(void))dlsym(plugin, "team_size"))() != 2 || dlclose(plugin))
                    return 1;
            }
        }"""
    report = weavepy_run("--stats", build(tmp_path / "host", host, "-ldl"), *libraries).stderr
    assert "plugin.so: claiming" in report
    assert "plugin.so: strict" in report


def test_arguments_the_exit_status_and_signals_pass_through():
    done = weavepy_run(
        "--", "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", "--stats", "--", "a b", check=False
    )
    assert (done.returncode, done.stdout) == (7, "--stats|--|a b|")
    for number in (signal.SIGTERM, signal.SIGPIPE):
        killed = weavepy_run("sh", "-c", f"kill -{number} $$; exit 0", check=False)
        assert killed.returncode == -number


@pytest.mark.parametrize("characters", [None, "C", "C.UTF-8"])
def test_the_command_gets_the_locale_that_was_given(characters):
    env = {"LC_ALL": None, "LANG": None, "LC_CTYPE": characters}
    done = weavepy_run("printenv", "LC_CTYPE", env=env, check=False)
    assert (done.stdout.strip() or None) == characters


def test_the_profile_names_regions_and_survives_a_wrapper(program, tmp_path):
    trace = tmp_path / "trace.json"
    done = weavepy_run("--threads", "3", "--profile", trace, "bash", "-c", f"{program}; true")
    events = json.loads(trace.read_text())["traceEvents"]
    regions = [event["name"] for event in events if event.get("cat") == "openmp"]
    assert regions == ["team_size._omp_fn.0"] * 6
    assert str(trace) in done.stderr


def test_a_copy_bundled_in_the_commands_own_environment_is_not_loaded(tmp_path):
    package = bundle(tmp_path / "lib/python3.99/site-packages", "libgomp-0123abcd.so.1.0.0")
    (tmp_path / "bin").mkdir()
    report = """
        #include <stdlib.h>
        int team_size(void);
        int main(void) { return team_size() + 100 * !system("grep -q 0123abcd /proc/$PPID/maps"); }
    """
    program = build(tmp_path / "bin/program", report, package, "-fno-openmp")
    assert run_command([program], check=False).returncode == 101
    assert weavepy_run("--threads", "3", program, check=False).returncode == 3


def test_it_works_from_a_folder_that_ld_preload_cannot_name(program, tmp_path):
    home = tmp_path / "my $tuff"
    shutil.copytree(ROOT / "weavepy", home / "weavepy", ignore=shutil.ignore_patterns("compiler"))
    env = {"PYTHONPATH": home, "WEAVEPY_CACHE_DIR": home, "TMPDIR": tmp_path}
    done = weavepy_run("--stats", program, env=env, cwd=home)
    assert done.stderr.startswith("weavepy: 2 OpenMP regions")
    assert list(tmp_path.glob("weavepy-openmp-*/lib-*"))


def test_stubs_are_repaired_and_kept_only_where_others_cannot_write(tmp_path, monkeypatch):
    monkeypatch.setenv("WEAVEPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    stub = preloading.libraries_to_preload("true")[-1]
    image = stub.read_bytes()
    stub.write_bytes(image[:100])
    assert preloading.libraries_to_preload("true")[-1].read_bytes() == image
    stub.parent.chmod(0o777)
    assert preloading.libraries_to_preload("true")[-1].is_relative_to(tmp_path / "temporary")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 2, "no command was given"),
        (["--threads", "0", "true"], 2, "from 1 to 1024"),
        (["--profile", "missing/trace.json", "true"], 2, "a folder that exists"),
        (["--", "./missing"], 127, "cannot run './missing'"),
        (["--", "/"], 126, "cannot run '/'"),
    ],
)
def test_a_bad_command_line_is_refused_with_its_cause(tmp_path, words, status, cause):
    done = weavepy_run(*words, check=False, cwd=tmp_path)
    assert done.returncode == status
    assert cause in done.stderr


def test_each_bad_variable_warns_once_and_is_ignored(program):
    bad = {
        "OMP_SCHEDULE": "static,",
        "OMP_STACKSIZE": "99999999999999G",
        "OMP_WAIT_POLICY": "lazy",
        "OMP_THREAD_LIMIT": "0",
        "OMP_MAX_ACTIVE_LEVELS": "-1",
        "OMP_DYNAMIC": "true-ish",
        "OMP_NUM_THREADS": "3,%n",
        "WEAVEPY_OPENMP_MODE": "fast",
        "OMP_PLACES": "{0:99999999}",
        "OMP_PROC_BIND": "close,true",
        "GOMP_CPU_AFFINITY": "3-1",
        "OMP_NUM_TEAMS": "0",
        "KMP_AFFINITY": "compact,sideways",
        "KMP_BLOCKTIME": "-1",
        "KMP_LIBRARY": "fast",
        "KMP_STACKSIZE": "big",
        "OMP_ALLOCATOR": "malloc",
        "OMP_TARGET_OFFLOAD": "yes",
        "OMP_DISPLAY_ENV": "loud",
    }
    done = weavepy_run(program, env=bad)
    assert done.stdout == "3"
    assert sorted(re.findall(r"(\w+)='(.*?)'", done.stderr)) == sorted(bad.items())


@pytest.mark.parametrize(
    ("name", "value", "pool"),
    [
        ("OMP_NUM_THREADS", '"4"', None),
        ("OMP_NUM_THREADS", '"4"', "2"),
        ("OMP_STACKSIZE", "999999G", "2"),
        ("KMP_AFFINITY", "granularity=fine,nowarnings,noverbose,compcat", "2"),
    ],
)
def test_a_bad_value_is_quoted_once_and_costs_no_threads(program, name, value, pool):
    done = weavepy_run(program, env={name: value, "WEAVEPY_NUM_THREADS": pool})
    assert done.stdout == (pool or weavepy_run(program).stdout)
    assert re.findall(r"(\w+)='(.*?)'", done.stderr) == [(name, value)]


def test_a_count_over_the_limit_is_lowered_with_one_warning():
    done = weavepy_run("printenv", "OMP_NUM_THREADS", env={"OMP_NUM_THREADS": "5000,2"})
    assert (done.stdout, done.stderr.count("over the limit")) == ("1024,2\n", 1)


def test_the_settings_and_each_threads_affinity_are_displayed_once(program):
    env = {"OMP_DISPLAY_ENV": "true", "OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "#%n"}
    lines = weavepy_run("--threads", "2", "--mode", "strict", program, env=env).stderr.splitlines()
    assert lines.count("  OMP_NUM_THREADS = '2'") == 1
    assert sorted(line for line in lines if line.startswith("#")) == ["#0", "#1"]


def test_the_error_directive_warns_or_exits(tmp_path):
    source = """int main(void) {
        #pragma omp error at(execution) severity(warning) message("100%s")
        #pragma omp error at(execution)
    }"""
    done = weavepy_run(build(tmp_path / "program", source), check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "weavepy: error directive encountered: 100%s",
        "weavepy: fatal error directive encountered",
    ]


@pytest.mark.parametrize(
    ("limit_kib", "private_mib", "local_mib"), [(8192, 16, 6), (2000000, 1, 64), (2**40, 1, 6)]
)
def test_a_member_has_room_for_its_stack_and_its_threadprivate_data(
    tmp_path, limit_kib, private_mib, local_mib
):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the stack limit cannot be raised")
    source = f"""
        char table[{private_mib} << 20];
        #pragma omp threadprivate(table)
        int main(void) {{
            int members = 0;
            #pragma omp parallel num_threads(2) reduction(+: members)
            {{
                volatile char local[{local_mib} << 20];
                members += local[0] = table[0] = 1;
            }}
            return members;
        }}
    """
    program = build(tmp_path / "program", source, "-fstack-clash-protection")
    done = weavepy_run("sh", "-c", f"ulimit -s {limit_kib}; {program}", check=False)
    assert (done.returncode, done.stderr) == (2, "")


def test_slices_nest_when_members_take_turns_on_a_thread(tmp_path):
    source = """int main(void) {
        #pragma omp parallel num_threads(64)
        for (int i = 0; i < 3; i++) {
            #pragma omp task
            __asm__ volatile("");
            #pragma omp barrier
        }
    }"""
    trace, program = tmp_path / "trace.json", build(tmp_path / "program", source)
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    weavepy_run("--profile", trace, *one_cpu, program, env={"WEAVEPY_OPENMP_MODE": "turns"})
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if "dur" in event]
    assert len(events) >= 64
    lanes = {}
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        start = round(event["ts"] * 1000)
        end = start + round(event["dur"] * 1000)
        enclosing = [stop for stop in lanes.get(event["tid"], []) if stop > start]
        assert all(end <= stop for stop in enclosing)
        lanes[event["tid"]] = [*enclosing, end]
