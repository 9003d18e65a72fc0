"""`weavepy bench` and `weavepy info`, run as a user runs them."""

import dataclasses
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import ROOT, child_environment, run_child, run_command

from weavepy.bench import catalog, storage
from weavepy.bench.runner import Runner, Settings
from weavepy.cli import main

WEAVEPY = [sys.executable, "-m", "weavepy"]
BRIEF = ["--rounds", "2", "--seconds", "0.001", "--no-limits"]
PREAMBLE = """\
import os, pathlib, signal, time
import numpy as np
from weavepy.bench import Workload

def inputs(n, rng):
    return (rng.random(n, np.float32),)

total = Workload("total", sizes=[100], inputs=inputs, reference=np.sum)
"""


@pytest.fixture
def bench(tmp_path):
    """Runs a workload file, and gives the finished process and the stored cases."""

    def bench(source, *options):
        (tmp_path / "mine.py").write_text(PREAMBLE + textwrap.dedent(source))
        command = [*WEAVEPY, "bench", "mine.py", *BRIEF, "--json", "out.json", *options]
        done = run_command(command, cwd=tmp_path, check=False)
        assert "Traceback" not in done.stderr
        return done, storage.read(tmp_path / "out.json").cases

    return bench


def outcomes(case):
    return {each.contender: (each.status, each.detail) for each in case.measurements}


def test_each_fault_is_reported_and_the_others_are_still_timed(bench):
    done, (first, second) = bench(
        """
        def crash_once(x):
            return x.sum() if x.size == 7 else os.kill(os.getpid(), signal.SIGKILL)

        total.add("chatty", lambda x: print("noise") or x.sum())
        total.add("absent", np.sum, requires="no_such_module")
        total.add("wrong", lambda x: x[1:].sum())
        total.add("raises", lambda x: 1 / 0)
        total.add("crashes", crash_once)
        total.add("unrelated", np.max, role="yardstick")
        total.add("unlaunched", np.sum, launcher=["./no-such-launcher"])
        """,
        "--sizes=100,7",
    )
    assert done.returncode == 1
    found = outcomes(first)
    assert found["chatty"] == found["unrelated"] == ("ok", "")
    assert found["absent"] == ("missing", "no_such_module is not installed")
    assert found["raises"] == ("failed", "ZeroDivisionError: division by zero")
    assert found["crashes"] == ("failed", "its process ended (Killed)")
    assert (found["wrong"][0], found["unlaunched"][0]) == ("wrong", "failed")
    assert outcomes(second)["crashes"] == ("ok", "")
    assert [len(each.rounds) for each in first.measurements] == [2, 0, 0, 0, 0, 2, 0]
    assert first.nbytes == 404
    assert "missing: no_such_module" in done.stdout and "noise" not in done.stdout


def test_rounds_alternate_between_lasting_processes_of_which_one_runs(bench, tmp_path):
    done, _ = bench(
        """
        def logged(name, other):
            pathlib.Path(name).write_text(str(os.getpid()))

            def call(x):
                state = "T"
                if os.path.exists(other):
                    stat = pathlib.Path("/proc", pathlib.Path(other).read_text(), "stat")
                    deadline = time.monotonic() + 30
                    while (state := stat.read_text().split()[2]) != "T":
                        assert time.monotonic() < deadline, "the other contender was not stopped"
                with open("log", "a") as log:
                    print(name, os.getpid(), file=log)
                return x.sum()

            return call

        total.add("a", prepare=lambda x: (lambda call=logged("a", "b"): call(x)))
        total.add("b", prepare=lambda x: (lambda call=logged("b", "a"): call(x)))
        """,
        "--sizes=10,20",
        "--rounds=3",
    )
    assert done.returncode == 0
    lines = (tmp_path / "log").read_text().splitlines()
    # The check, three rounds and the memory probe are ab ab ba ab ab.
    assert "".join(line[0] for line, _ in itertools.groupby(lines)) == "abababab" * 2
    assert len(set(lines)) == len({line.split()[1] for line in lines}) == 2


def test_threads_are_swept_and_contend_runs_two_copies(bench, tmp_path):
    done, (case,) = bench(
        """
        def prepare(x):
            import weavepy
            pathlib.Path(f"{weavepy.get_num_threads()}-{os.getpid()}.seen").touch()
            return x.sum

        total.add("weavepy", prepare=prepare)
        """,
        "--threads=1,5",
        "--contend",
    )
    assert (done.returncode, case.contended, case.thread_counts) == (0, True, [1, 5])
    assert sorted(path.name[0] for path in tmp_path.glob("*.seen")) == ["1", "1", "5", "5"]


@pytest.mark.parametrize(("source", "options"), [("", ["--first"]), ("total.first = True", [])])
def test_first_calls_get_new_processes_and_an_empty_cache_then_a_filled_one(
    bench, tmp_path, source, options
):
    done, cases = bench(
        f"""
        {source}
        def prepare(name, x):
            mark = pathlib.Path(os.environ["WEAVEPY_CACHE_DIR"], "mark")
            with open("log", "a") as log:
                print(name, mark.exists(), os.getpid(), file=log)
            delays = [0.1 if mark.exists() else 0.3]
            mark.touch()
            return lambda: time.sleep(delays.pop() if delays else 0) or x.sum()

        total.add("weavepy", prepare=lambda x: prepare("weavepy", x))
        total.add("peer", prepare=lambda x: prepare("peer", x))
        total.add("wrong", lambda x: x[1:].sum())
        """,
        *options,
    )
    assert done.returncode == 1
    assert [case.size for case in cases] == ["100, empty cache", "100, second process", "100, warm"]
    starts, processes = zip(
        *(line.rsplit(" ", 1) for line in (tmp_path / "log").read_text().splitlines()), strict=True
    )
    subject, peer = ("weavepy False", "weavepy True"), ("peer False",)
    assert starts == (*subject, *peer, *peer, *subject) and len(set(processes)) == 6
    for case, least in zip(cases, [(0.3, 0.3), (0.1, 0.3), (0, 0)], strict=True):
        assert [len(each.rounds) for each in case.measurements] == [2, 2, 0]
        assert all(min(m.rounds) >= t for m, t in zip(case.measurements, least, strict=False))
        assert outcomes(case)["wrong"][0] == "wrong"
    picked = run_command(
        [*WEAVEPY, "bench", "--load", tmp_path / "out.json", "-s", "100"], check=False
    )
    assert "100, second process" in picked.stdout


def test_a_silent_contender_times_out(bench):
    _, (case,) = bench("total.add('stuck', lambda x: time.sleep(600))", "--timeout=0.5")
    assert outcomes(case) == {"stuck": ("failed", "no answer in 0.5 s")}


def test_programs_time_themselves_and_must_agree(bench, tmp_path):
    for name, check in [("first", 55), ("differs", 54)]:
        line = json.dumps({"seconds": [1e-6, 2e-6, 9e-6], "check": check})
        (tmp_path / name).write_text(f"#!/bin/sh\n[ \"$1 $2 $3\" = 'fib 10 3' ] && echo '{line}'\n")
    (tmp_path / "unable").write_text("#!/bin/sh\nexit 3\n")
    for name in ["first", "differs", "unable"]:
        (tmp_path / name).chmod(0o755)
    _, (case,) = bench(
        """
        from weavepy.bench.program import Program

        total = Workload("fib", sizes=[10], inputs=lambda n, rng: (n,))
        for name in ["first", "differs", "unable", "unbuilt"]:
            total.add(name, prepare=lambda n, p=pathlib.Path(name).absolute(): Program(p, "fib", n))
        """,
        "--threads=3",
    )
    assert [each.status for each in case.measurements] == ["ok", "wrong", "missing", "missing"]
    assert case.measurements[0].rounds == [2e-6, 2e-6]


def test_ctrl_c_keeps_the_finished_cases_and_leaves_no_process(tmp_path):
    source = """
        def call(x):
            if x.size == 2:
                pathlib.Path("pid.tmp").write_text(str(os.getpid()))
                os.rename("pid.tmp", "pid")
                time.sleep(600)
            return x.sum()

        total.add("slow", call)
    """
    (tmp_path / "mine.py").write_text(PREAMBLE + textwrap.dedent(source))
    process = subprocess.Popen(
        [*WEAVEPY, "bench", "mine.py", *BRIEF, "--sizes=1,2", "--json=out.json"],
        cwd=tmp_path,
        env=child_environment(),
        # A shell that starts the tests in the background has SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 120
        while not (tmp_path / "pid").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    finally:
        process.kill()
    assert [case.size for case in storage.read(tmp_path / "out.json").cases] == ["1"]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_builtin_workload_runs_with_the_machine_limits(tmp_path):
    options = ["-s", "64Ki", "-c", "weavepy,numpy", "-r", "1", "--json", tmp_path / "out.json"]
    output = run_command([*WEAVEPY, "bench", "loss", *options]).stdout
    report = storage.read(tmp_path / "out.json")
    assert "GFLOP/s" in output and "speed-up" in output
    assert report.limits[0].bandwidth[-1].working_set_bytes == 512 * 2**20
    for each in report.cases[0].measurements:
        assert each.limit_seconds > 0 and each.first_call_seconds > 0


@pytest.mark.parametrize("option", ["--rounds=0", "--threads=2,x", "--seconds=nan", "--sizes=,"])
def test_a_bad_option_is_refused(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", option])
    assert "expected" in capsys.readouterr().err


def test_an_ascii_terminal_gets_escapes(tmp_path):
    sample = Path(__file__).with_name("results_v1.json").read_text()
    (tmp_path / "in.json").write_text(sample.replace("Example", "Zo\\u00eb"))
    command = [*WEAVEPY, "bench", "--load", tmp_path / "in.json"]
    assert "Zo\\xeb CPU" in run_command(command, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_help_imports_no_subcommand():
    run_child("""
        import contextlib, sys
        from weavepy.cli import main

        with contextlib.suppress(SystemExit):
            main(["--help"])
        assert not {"weavepy.bench", "weavepy.info", "llvmlite"} & set(sys.modules)
    """)


def test_info_gives_the_thread_count_with_its_reason_and_the_cache():
    output = run_command([*WEAVEPY, "info"], env={"WEAVEPY_NUM_THREADS": 5}).stdout
    assert re.search(r"^threads +5 .*WEAVEPY_NUM_THREADS", output, re.MULTILINE)
    assert re.search(r"^target .* (128|256|512)-bit vectors", output, re.MULTILINE)
    assert os.environ["WEAVEPY_CACHE_DIR"] in output


def test_info_lists_the_pools_of_the_modules_named():
    pytest.importorskip("sklearn")
    assert "openmp" in run_command([*WEAVEPY, "info", "sklearn"]).stdout
    assert run_command([*WEAVEPY, "info", "no_such_module"], check=False).returncode == 2


def test_pytest_benchmark_runs_the_same_definitions(monkeypatch):
    pytest.importorskip("pytest_benchmark")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would turn the timing off.
    selection = [
        "benchmarks",
        "-k",
        "loss-32-weavepy or loss-32-numpy",
        "--benchmark-max-time=0.01",
    ]
    output = run_command([sys.executable, "-m", "pytest", *selection], cwd=ROOT).stdout
    assert "benchmark 'loss 32': 2 tests" in output


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_builtin_workload_gives_the_right_answer():
    """At each workload's first size, or a short one, with its subject and two others in turn."""
    firsts = {}
    for case in [*catalog.select(["run-minilm", "run-distilgpt2"], [3]), *catalog.select()]:
        if not case.workload.name.startswith("compile-") or "mlp" in case.workload.name:
            firsts.setdefault(case.workload.name, case)

    def some(contenders, turn):
        others = [c for c in contenders if c.name not in ("weavepy", "torch.compile", "inductor")]
        chosen = [others[(turn + step) % len(others)] for step in (0, 1)] if others else []
        return tuple(c for c in contenders if c.name == "weavepy" or c in chosen)

    cases = [
        dataclasses.replace(case, contenders=some(case.contenders, turn))
        for turn, case in enumerate(firsts.values())
    ]
    settings = Settings(threads=[2], rounds=1, seconds=0.001, contend=False, timeout=300)
    faults = [
        f"{case.workload} {each.contender}: {each.detail}"
        for case in Runner(settings, []).run(cases, on_step=lambda _: None)
        for each in case.measurements
        if each.status in ("wrong", "failed")
    ]
    assert faults == []
