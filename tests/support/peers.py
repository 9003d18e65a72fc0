"""A pytest plugin that divides the tests between `make test` and `make test-peers`.

A peer is any package that the `test` extra does not bring. A test that needs one calls
`pytest.importorskip`, in its module, a fixture or its body, and needs no mark. The light run skips
it and writes down what passed, and the run with the peers takes all the rest.
"""

import re
import tomllib
from pathlib import Path

import pytest

from support.child import ROOT

_COME_WITH_OTHERS = {"_cffi_backend", "cloudpickle"}


def pytest_addoption(parser):
    parser.addoption(
        "--peers",
        choices=["skipped", "required"],
        help="skip what needs a heavy package even if it is installed, or fail if one is missing",
    )
    parser.addoption("--write-passed", type=Path, metavar="FILE", help="list the tests that pass")
    parser.addoption(
        "--leave-out",
        type=Path,
        metavar="FILE",
        help="leave out the tests in such a list, unless some test has been edited since",
    )


def light_modules():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["test"]
    return {re.match(r"[\w-]+", x)[0].replace("-", "_") for x in requirements} | _COME_WITH_OTHERS


def pytest_configure(config):
    if peers := config.getoption("peers"):
        light, importorskip = light_modules(), pytest.importorskip

        def import_or_fail(name, *args, **kwargs):
            __tracebackhide__ = True
            if peers == "skipped" and name.partition(".")[0] not in light:
                pytest.skip(f"needs {name}: see `make test-peers`", allow_module_level=True)
            try:
                return importorskip(name, *args, **kwargs)
            except pytest.skip.Exception as missing:
                raise ImportError(missing.msg) from None

        patch = pytest.MonkeyPatch()
        patch.setattr(pytest, "importorskip", import_or_fail)
        config.add_cleanup(patch.undo)


def pytest_terminal_summary(terminalreporter, config):
    path = config.getoption("write_passed")
    if path and not hasattr(config, "workerinput"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(x.nodeid for x in terminalreporter.stats.get("passed", ())))


def pytest_collection_modifyitems(config, items):
    path = config.getoption("leave_out")
    if not (path and path.exists()):
        return
    last_edit = max(x.stat().st_mtime for x in config.rootpath.glob("tests/**/*.py"))
    if last_edit <= path.stat().st_mtime:
        passed = set(path.read_text().split("\n"))
        config.hook.pytest_deselected(items=[x for x in items if x.nodeid in passed])
        items[:] = [x for x in items if x.nodeid not in passed]
