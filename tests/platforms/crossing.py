"""Runs setup.py, in a copy of the checkout, as another system's Python would."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULES = [
    "compiler/call/_entry",
    "compiler/llvm/_native",
    "compiler/sorting/_native",
    "runtime/_bridge",
    "runtime/_native",
]
_BUILT = shutil.ignore_patterns("__pycache__", "*.so", "*.so.*", "*.dylib")


def run(*command: object, **options: object) -> None:
    """Ends this program if the command fails, which has then said why."""
    words = [str(word) for word in command]
    if subprocess.run(words, **options).returncode:
        sys.exit(f"failed: {' '.join(words)}")


def install(folder: Path, *arguments: object) -> None:
    """Has pip fill a folder, unless an earlier run did with the same arguments."""
    stamp = folder / ".installed"
    if not (stamp.exists() and stamp.read_text() == repr(arguments)):
        shutil.rmtree(folder, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        options = ["--no-compile", "--no-warn-conflicts", "--only-binary", ":all:"]
        run(*pip, *options, "--target", folder, *arguments)
        stamp.write_text(repr(arguments))


def copy_checkout(tree: Path, *more_folders: str) -> Path:
    """The copy keeps its `build` folder, so that only what changed is built again."""
    for name in ("csrc", "weavepy", *more_folders):
        shutil.rmtree(tree / name, ignore_errors=True)
        shutil.copytree(ROOT / name, tree / name, ignore=_BUILT)
    for name in ("weavepy/lib", "weavepy/include"):
        shutil.rmtree(tree / name, ignore_errors=True)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy2(ROOT / name, tree / name)
    return tree


def python_headers(folder: Path) -> Path:
    """A copy of this Python's. Debian's pyconfig.h only names another, which depends on Linux."""
    headers = Path(sysconfig.get_path("include"))
    copy = shutil.copytree(headers, folder / "python", dirs_exist_ok=True)
    machine = sysconfig.get_config_var("MULTIARCH") or "none"
    if (real := headers.parent / machine / headers.name / "pyconfig.h").exists():
        shutil.copy2(real, copy)
    return copy


def environment(tree: Path, platform: str, **settings: object) -> dict[str, str]:
    """Under which sysconfig describes `platform`, with `settings` in place of this Python's own."""
    flags = dict.fromkeys(("CFLAGS", "CPPFLAGS", "LDFLAGS"), "")
    variables = {**sysconfig.get_config_vars(), **flags, "Py_ENABLE_SHARED": 0, **settings}
    folder = tree / "build" / "target"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "target_settings.py").write_text(f"build_time_vars = {variables!r}\n")
    overriding = {"CC", "LDSHARED", "MACOSX_DEPLOYMENT_TARGET", *flags}
    return {
        **{name: value for name, value in os.environ.items() if name not in overriding},
        "PYTHONPATH": str(folder),
        "PYTHONDONTWRITEBYTECODE": "1",
        "_PYTHON_HOST_PLATFORM": platform,
        "_PYTHON_SYSCONFIGDATA_NAME": "target_settings",
    }


def build(tree: Path, platform: str, **settings: object) -> Path:
    """Returns the folder of the package, with its native parts in place."""
    command = [
        sys.executable,
        "setup.py",
        "--quiet",
        "build_ext",
        "-j4",
        "--build-lib",
        "build/lib",
    ]
    run(*command, cwd=tree, env=environment(tree, platform, **settings))
    return shutil.copytree(tree / "build/lib/weavepy", tree / "weavepy", dirs_exist_ok=True)


def write_script(path: Path, command: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)
    return path
