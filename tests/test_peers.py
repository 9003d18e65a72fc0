"""Between them, `make test` and `make test-peers` run each test once, and lose none."""

import os
import re
import sys

from support import run_command

FILES = {
    "heavy.py": "",
    "test_whole.py": "import pytest\npytest.importorskip('heavy')\ndef test_module(): pass",
    "test_mixed.py": """import pytest
def test_light(): pytest.importorskip('numpy.linalg')
def test_heavy(): pytest.importorskip('heavy')
def test_absent(): pytest.importorskip('no_such_peer')
""",
}


def test_the_second_run_takes_the_rest_and_a_missing_peer_fails_there(tmp_path):
    (tmp_path / "tests").mkdir()
    for name, text in FILES.items():
        (tmp_path / "tests" / name).write_text(text)

    def outcomes(*options):
        command = [sys.executable, "-m", "pytest", "-p", "support.peers", "-rpf", *options]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
        output = run_command(command, cwd=tmp_path, env=env, check=False).stdout
        return {
            name: x for x, name in re.findall(r"^(PASSED|FAILED) \S+::test_(\w+)", output, re.M)
        }

    assert outcomes("--peers=skipped", "--write-passed=list") == {"light": "PASSED"}
    second = ["--peers=required", "--leave-out=list"]
    rest = {"module": "PASSED", "heavy": "PASSED", "absent": "FAILED"}
    assert outcomes(*second) == rest
    os.utime(tmp_path / "list", (0, 0))
    assert outcomes(*second) == {**rest, "light": "PASSED"}
