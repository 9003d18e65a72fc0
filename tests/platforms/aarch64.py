"""aarch64.py FOLDER [PYTEST ARGUMENTS]: runs Python tests on an emulated aarch64 machine.

Python is Debian's, unpacked into FOLDER, and the packages are PyPI's. With no arguments it runs the
tests of aarch64.txt, and beside them those of aarch64_as_macos.txt with macOS's kernels. It needs
apt, qemu-user and gcc-aarch64-linux-gnu.
"""

import compileall
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import crossing

DEBIAN_PACKAGES = ["python3-minimal", "libpython3-dev", "libstdc++6"]
WHEELS = ["numpy", "llvmlite", "cffi", "pytest", "pytest-timeout", "hypothesis"]
# Other tests than the listed ones may need these. They are fetched when some are asked for.
MORE_WHEELS = ["scipy", "mpmath", "ml_dtypes", "threadpoolctl", "tqdm"]
# It has all that Apple's M1 has. The rest is slow to emulate, and no kernel uses it.
CPU = "max,sve=off,sme=off,pauth-impdef=on"
COMPILER = "aarch64-linux-gnu-gcc"


def unpack_debian(folder: Path) -> Path:
    """apt keeps its state in `folder` and runs no hooks, so the machine's own is untouched."""
    root, state = folder / "root", folder / "apt"
    if (root / ".unpacked").exists():
        return root
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "settings").write_text(
        f'Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";\n'
        "#clear APT::Architectures;\n#clear APT::Update;\n"
        'APT::Architecture "arm64"; APT::Architectures { "arm64"; };\n'
        'Acquire::Languages "none"; Debug::NoLocking "true";\n'
    )
    apt = ["apt-get", "-qq", "--config-file", state / "settings"]
    crossing.run(*apt, "update")
    crossing.run(*apt, "install", "--download-only", "--no-install-recommends", *DEBIAN_PACKAGES)
    for archive in state.glob("archives/*.deb"):
        crossing.run("dpkg-deb", "--extract", archive, root)
    if not (root / "lib").exists():  # Newer releases leave this link to a package that we lack.
        (root / "lib").symlink_to("usr/lib")
    (root / ".unpacked").touch()
    return root


def prepare(folder: Path, for_any_test: bool) -> tuple[Path, Path]:
    """A program that starts the emulated Python, and a checkout that is built for it."""
    root = unpack_debian(folder)
    python = (root / "usr/bin/python3").resolve()
    version = python.name.removeprefix("python")
    site = root / "usr/lib/python3/dist-packages"
    platforms = [f"--platform=manylinux{age}_aarch64" for age in ("_2_28", "_2_27", "2014")]
    crossing.install(site, f"--python-version={version}", *platforms, *WHEELS)
    more = root / f"usr/local/lib/python{version}/dist-packages"
    if for_any_test:
        crossing.install(more, f"--python-version={version}", *platforms, "--no-deps", *MORE_WHEELS)

    tree = crossing.copy_checkout(folder / "tree", "tests", "docs", "examples", "tools")
    headers = [root / f"usr/include/python{version}", site / "numpy/_core/include"]
    flags = [*(f"-I{each}" for each in headers), "-idirafter", f"{root}/usr/include"]
    flags += ["-include", f"{tree}/tests/c/emulated.h", "-Wall", "-Wextra", "-Werror"]
    compiler = crossing.write_script(folder / "cc", f'exec {COMPILER} {shlex.join(flags)} "$@"')
    # For the tests that compile C.
    crossing.write_script(folder / "bin/cc", f'exec {COMPILER} {shlex.join(flags[:4])} "$@"')
    crossing.build(
        tree,
        "linux-aarch64",
        CC=str(compiler),
        LDSHARED=f"{COMPILER} -shared",
        EXT_SUFFIX=f".cpython-{version.replace('.', '')}-aarch64-linux-gnu.so",
    )

    if version == "{}.{}".format(*sys.version_info):  # Making bytecode is far slower there.
        unused = re.compile(r"/(tests?|lexers|f2py|distutils|encodings|lib2to3)/")
        for sources in (root / "usr/lib" / python.name, site, more, tree / "weavepy"):
            compileall.compile_dir(sources, quiet=2, rx=unused)

    # It is sys.executable too, so that children are emulated without the kernel's help.
    qemu = shlex.join(["qemu-aarch64", "-cpu", CPU, "-L", str(root)])
    command = f'exec {qemu} -0 "$0" {shlex.quote(str(python))} "$@"'
    return crossing.write_script(root / "usr/bin/python", command), tree


def chosen(name: str) -> list[str]:
    words = shlex.split(Path(__file__).with_name(name).read_text(), comments=True)
    return [word.replace("\n", " ") for word in words]


def main() -> int:
    python, tree = prepare(Path(sys.argv[1]).resolve(), for_any_test=bool(sys.argv[2:]))
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    own["PATH"] = f"{python.parents[3] / 'bin'}:{own['PATH']}"
    pytest = [python, "-m", "pytest", "-q", "--assert=plain", "-p", "no:cacheprovider"]
    choices = (
        [sys.argv[2:]] if sys.argv[2:] else map(chosen, ["aarch64.txt", "aarch64_as_macos.txt"])
    )
    runs = [subprocess.Popen([*pytest, *choice], cwd=tree, env=own) for choice in choices]
    return int(any([run.wait() for run in runs]))


if __name__ == "__main__":
    sys.exit(main())
