"""weavepy installs from a git URL, an sdist and a repaired wheel, and runs outside the checkout."""

import os
import shlex
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import ROOT, run_command

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
# The checkout must not be importable, and auditwheel looks for patchelf on the path.
OUTSIDE = {"PYTHONPATH": None, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
# Bytecode for all of NumPy takes longer than the tests, so only what they import gets it.
OUTSIDE |= {"PIP_COMPILE": 0, "PYTHONDONTWRITEBYTECODE": None}


def run(*command, cwd):
    return run_command(command, env=OUTSIDE, cwd=cwd, timeout=600).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the sources as they are now, with nothing built."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def distributions(repository, tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def repaired_wheel(distributions, tmp_path_factory):
    """The wheel after the command that cibuildwheel would run on it."""
    folder = tmp_path_factory.mktemp("wheelhouse")
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["cibuildwheel"]
    words = shlex.split(settings["linux"]["repair-wheel-command"])
    run(*(word.format(dest_dir=folder, wheel=distributions[1]) for word in words), cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def install_and_try(tmp_path_factory):
    """Installs into an environment that holds only what weavepy declares that it needs."""
    folder = tmp_path_factory.mktemp("a user's folder")
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    python = folder / "venv" / "bin" / "python"

    def install_and_try(requirement):
        run(python, "-m", "pip", "uninstall", "--yes", "weavepy", cwd=folder)
        run(python, "-m", "pip", "install", requirement, cwd=folder)
        return run(python, Path(__file__).with_name("smoke.py"), cwd=folder)

    return install_and_try


def test_install_from_a_git_url(repository, install_and_try):
    assert "the installation works" in install_and_try(f"git+{repository.as_uri()}")


def test_install_from_an_sdist(distributions, install_and_try):
    assert "the installation works" in install_and_try(distributions[0])


def test_install_from_a_manylinux_wheel(repaired_wheel, install_and_try):
    assert "manylinux" in repaired_wheel.name
    assert "the installation works" in install_and_try(repaired_wheel)


def test_auditwheel_neither_bundles_nor_changes_a_library(distributions, repaired_wheel):
    def libraries(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return {
                entry.filename: entry.CRC for entry in archive.filelist if ".so" in entry.filename
            }

    built = libraries(distributions[1])
    assert {"libweave.so.1", "libgomp.so.1"} <= {Path(name).name for name in built}
    assert libraries(repaired_wheel) == built


def test_libraries_search_only_beside_themselves(distributions, tmp_path):
    from elftools.elf.elffile import ELFFile

    with zipfile.ZipFile(distributions[1]) as archive:
        archive.extractall(tmp_path)
    folders = []
    linker_script = tmp_path / "weavepy" / "lib" / "libweave.so"
    for library in set(tmp_path.rglob("*.so*")) - {linker_script}:
        with library.open("rb") as file:
            for tag in ELFFile(file).get_section_by_name(".dynamic").iter_tags():
                if tag.entry.d_tag in ("DT_RPATH", "DT_RUNPATH"):
                    folders += getattr(tag, tag.entry.d_tag[3:].lower()).split(":")
    assert folders
    assert [folder for folder in folders if not folder.startswith("$ORIGIN")] == []


@pytest.fixture(scope="module")
def installed(distributions, tmp_path_factory):
    """The folder of the package, installed from the wheel."""
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
    run(*pip, distributions[1], cwd=folder)
    return folder / "weavepy"


def copy_example(name, folder):
    return shutil.copytree(ROOT / "examples" / name, folder / name)


def test_cmake_builds_the_cpp_example(installed, tmp_path):
    folder = copy_example("cpp", tmp_path)
    run("cmake", "-B", "build", f"-Dweave_DIR={installed}/lib/cmake/weave", cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    assert run(folder / "build" / "primes", cwd=folder) == "primes 9592\nlargest 99991\ncaught 1\n"


def test_pkg_config_builds_the_inline_fork_example(installed, tmp_path):
    folder = copy_example("pkg-config", tmp_path)
    env = {"PKG_CONFIG_PATH": installed / "lib" / "pkgconfig", "MAKEFLAGS": None}
    run_command(["make"], env=env, cwd=folder)
    assert run(folder / "queens", cwd=folder) == "solutions 724\n"
    version = run_command(["pkg-config", "--modversion", "weave"], env=env).stdout.strip()
    assert (installed.parent / f"weavepy-{version}.dist-info").is_dir()


def test_cython_builds_its_example_on_the_one_pool(installed, tmp_path):
    folder = copy_example("cython", tmp_path)
    env = {"PYTHONPATH": installed.parent}
    run_command([sys.executable, "setup.py", "build_ext", "--inplace"], env=env, cwd=folder)
    script = """if True:
        import norms, numpy, weavepy
        print(norms.norm(numpy.full(10**6, 3.0)), norms.norm(numpy.empty(0)))
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libweave" in line})
    """
    output = run_command([sys.executable, "-c", script], env=env, cwd=folder).stdout
    assert output.split() == ["3000.0", "0.0", str(installed / "lib" / "libweave.so.1")]
