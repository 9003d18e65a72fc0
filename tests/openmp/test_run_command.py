"""`weavepy run`, on programs that know nothing of it."""

import json
import os
import re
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


def test_arguments_the_exit_status_and_signals_pass_through():
    done = weavepy_run(
        "--", "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", "--stats", "--", "a b", check=False
    )
    assert (done.returncode, done.stdout) == (7, "--stats|--|a b|")
    for number in (signal.SIGTERM, signal.SIGPIPE):
        killed = weavepy_run("sh", "-c", f"kill -{number} $$; exit 0", check=False)
        assert killed.returncode == -number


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
    }
    done = weavepy_run(program, env=bad)
    assert done.stdout == "3"
    assert sorted(re.findall(r"(\w+)='(.*?)'", done.stderr)) == sorted(bad.items())
