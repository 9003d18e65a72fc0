"""Builds the native parts. Each folder of csrc/ describes its own in an `extensions.py`."""

import compileall
import copy
import os
import runpy
import shutil
import sys
import sysconfig
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Such as linux-x86_64 and macosx-11.0-arm64. In a cross-build it names the target.
PLATFORM = sysconfig.get_platform()
IS_MACOS = PLATFORM.startswith("macosx-")
IS_MUSL = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
# Until 12.2, a signal could clear AVX-512's masks.
OLDEST_MACOS = 13

# In link order: an extension may link to the plain libraries before it.
PARTS = ["scheduler", "python", "program", "llvm", "sorting"]
if not (IS_MACOS or IS_MUSL):
    PARTS.append("openmp")  # It takes the place of other runtimes by means of glibc's loader.
C_FLAGS = ["-std=c11", "-O2", "-pthread", "-fvisibility=hidden", "-D_GNU_SOURCE"]
ONLY_FOR_ELF = {"-fno-plt", "-Wl,--no-as-needed"}

# Wheels hold no symbolic links, so on macOS the file has the name that -lweave looks for.
SCHEDULER = "libweave.dylib" if IS_MACOS else "libweave.so.1"
SCHEDULER_SONAME = f"@rpath/{SCHEDULER}" if IS_MACOS else SCHEDULER


def require_a_supported_system() -> None:
    system, machine = PLATFORM.partition("-")[0], PLATFORM.rpartition("-")[2]
    supported = {"linux": ("x86_64", "aarch64"), "macosx": ("x86_64", "arm64", "universal2")}
    if sys.implementation.name != "cpython":
        found = sys.implementation.name
    elif machine not in supported.get(system, ()):
        found = PLATFORM
    elif sysconfig.get_config_var("SIZEOF_VOID_P") != 8:
        found = "a 32-bit Python"
    else:
        return
    sys.exit(f"weavepy needs 64-bit CPython on Linux or macOS, on x86-64 or ARM, not {found}.")


def require_a_recent_macos() -> None:
    """Python's own choice may be a release that even lacks parts of C11's library."""
    name = "MACOSX_DEPLOYMENT_TARGET"
    release = str(os.environ.get(name) or sysconfig.get_config_var(name) or 0)
    if int(release.partition(".")[0]) < OLDEST_MACOS:
        os.environ[name] = f"{OLDEST_MACOS}.0"


def is_plain_library(extension: Extension) -> bool:
    return hasattr(extension, "file_name")


def name_the_scheduler(library: Extension) -> None:
    library.file_name = SCHEDULER
    # Workers outlive any dlclose, so the code must stay mapped. dyld never unloads a library that
    # has thread-local variables.
    library.extra_link_args += (
        [f"-Wl,-install_name,{SCHEDULER_SONAME}", "-Wl,-headerpad_max_install_names"]
        if IS_MACOS
        else [f"-Wl,-soname,{SCHEDULER_SONAME}", "-Wl,-z,nodelete"]
    )


def link_to_the_scheduler(module: Extension) -> None:
    """The module finds it by a relative path, so the package may lie anywhere."""
    path = "../" * (module.name.count(".") - 1) + "lib"
    origin = "@loader_path" if IS_MACOS else "$ORIGIN"
    module.libraries.insert(0, "weave" if IS_MACOS else f":{SCHEDULER}")
    module.extra_link_args += ["-pthread", f"-Wl,-rpath,{origin}/{path}"]


def describe_extensions() -> list[Extension]:
    found: list[Extension] = []
    for part in PARTS:
        found += runpy.run_path(str(Path("csrc", part, "extensions.py")))["extensions"]()
    name_the_scheduler(found[0])
    for extension in found:
        if not is_plain_library(extension):
            link_to_the_scheduler(extension)
    return found


def for_this_system(flags: list[str]) -> list[str]:
    return [flag for flag in flags if not (IS_MACOS and flag in ONLY_FOR_ELF)]


def linker_for(extension: Extension, linker: list[str]) -> list[str]:
    """From the command with which this Python links its modules."""
    # The building interpreter's own library folder stays out of what is shipped.
    linker = [word for word in linker if not word.startswith("-Wl,-rpath")]
    if IS_MACOS and is_plain_library(extension):
        # A module is a bundle, to which nothing can link.
        for option in ("-undefined", "-bundle_loader"):
            while option in linker:
                del linker[linker.index(option) : linker.index(option) + 2]
        linker = [word for word in linker if word != "-bundle"] + ["-dynamiclib"]
    return linker


class BuildNative(build_ext):
    """Also builds plain shared libraries: an extension in `weavepy.lib` with a `file_name`."""

    def get_ext_filename(self, fullname: str) -> str:
        # setuptools asks both by the dotted name and by its last part.
        for extension in filter(is_plain_library, self.extensions):
            if fullname in (extension.name, extension.name.rpartition(".")[2]):
                return str(Path(*fullname.split(".")[:-1], extension.file_name))
        return str(super().get_ext_filename(fullname))

    def build_extensions(self) -> None:
        """Side by side, on every core unless -j says otherwise."""
        self.check_extensions_list(self.extensions)
        jobs = os.cpu_count() if self.parallel is None or self.parallel is True else self.parallel
        libraries: list[Future[None]] = []
        builds = []
        with ThreadPoolExecutor(jobs or 1) as pool:
            for extension in self.extensions:
                builds.append(pool.submit(self.build_after, tuple(libraries), extension))
                if is_plain_library(extension):
                    libraries.append(builds[-1])
            try:
                for build in builds:
                    build.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def build_after(self, libraries: tuple[Future[None], ...], extension: Extension) -> None:
        for library in libraries:
            library.result()
        extension.include_dirs += ["csrc", "csrc/include"]
        extension.depends += [str(header) for header in Path("csrc").rglob("*.h")]
        extension.extra_compile_args = for_this_system(C_FLAGS + extension.extra_compile_args)
        extension.extra_link_args = for_this_system(extension.extra_link_args)
        extension.library_dirs.append(str(Path(self.build_lib, "weavepy", "lib")))
        own = copy.copy(self)  # Other threads link in other ways.
        own.compiler = copy.copy(self.compiler)
        own.compiler.linker_so = linker_for(extension, self.compiler.linker_so)
        own.build_extension(extension)

    def describe_library(self, folder: Path) -> None:
        """Writes the files by which linkers, CMake and pkg-config find the scheduler."""
        if not IS_MACOS:  # Wheels hold no symbolic links, so a linker script makes -lweave work.
            (folder / "libweave.so").write_text(f"INPUT({SCHEDULER})\n")
        version = self.distribution.get_version()
        values = {"@VERSION@": version, "@FILE@": SCHEDULER, "@SONAME@": SCHEDULER_SONAME}
        templates = Path("csrc", "packaging")
        for template in filter(Path.is_file, templates.rglob("*")):
            text = template.read_text()
            for name, value in values.items():
                text = text.replace(name, value)
            path = folder / template.relative_to(templates)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def run(self) -> None:
        package = Path("weavepy") if self.inplace else Path(self.build_lib, "weavepy")
        if self.inplace:
            for extension in filter(is_plain_library, self.extensions):
                Path(*extension.name.split(".")[:-1]).mkdir(parents=True, exist_ok=True)
        super().run()
        shutil.copytree("csrc/include", package / "include", dirs_exist_ok=True)
        self.describe_library(package / "lib")
        if self.inplace:
            # As pip does for a wheel. Where Python may not write bytecode itself, the first fused
            # call of every process would spend most of its time parsing the compiler.
            compileall.compile_dir(package, quiet=1)


require_a_supported_system()
if IS_MACOS:
    require_a_recent_macos()
setup(ext_modules=describe_extensions(), cmdclass={"build_ext": BuildNative})
