"""Builds the native parts. Each folder of csrc/ describes its own in an `extensions.py`."""

import compileall
import runpy
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# In link order: the rest link to the scheduler.
PARTS = ["scheduler", "python", "program", "llvm", "sorting", "openmp"]
C_FLAGS = ["-std=c11", "-O2", "-pthread", "-fvisibility=hidden", "-D_GNU_SOURCE"]


def describe_extensions() -> list[Extension]:
    found: list[Extension] = []
    for part in PARTS:
        description = Path("csrc", part, "extensions.py")
        if description.exists():
            found += runpy.run_path(str(description))["extensions"]()
    return found


class BuildNative(build_ext):
    """Also builds plain shared libraries: an extension in `weavepy.lib` with a `file_name`."""

    def get_ext_filename(self, fullname: str) -> str:
        # setuptools asks both by the dotted name and by its last part.
        for extension in self.extensions:
            short_name = extension.name.rpartition(".")[2]
            if hasattr(extension, "file_name") and fullname in (extension.name, short_name):
                return str(Path(*fullname.split(".")[:-1], extension.file_name))
        return str(super().get_ext_filename(fullname))

    def build_extension(self, ext: Extension) -> None:
        ext.include_dirs += ["csrc", "csrc/include"]
        ext.depends += [str(header) for header in Path("csrc").rglob("*.h")]
        ext.extra_compile_args = C_FLAGS + ext.extra_compile_args
        ext.library_dirs.append(str(Path(self.build_lib, "weavepy", "lib")))
        self.drop_interpreter_rpaths()
        super().build_extension(ext)

    def drop_interpreter_rpaths(self) -> None:
        """Keeps the building interpreter's own library folder out of what is shipped."""
        linker = self.compiler.linker_so
        linker[:] = [flag for flag in linker if not flag.startswith("-Wl,-rpath")]

    def describe_library(self, folder: Path) -> None:
        """Writes the files by which CMake and pkg-config find the scheduler."""
        templates = Path("csrc", "packaging")
        for template in filter(Path.is_file, templates.rglob("*")):
            path = folder / template.relative_to(templates)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                template.read_text().replace("@VERSION@", self.distribution.get_version())
            )

    def run(self) -> None:
        package = Path("weavepy") if self.inplace else Path(self.build_lib, "weavepy")
        for extension in self.extensions:
            if self.inplace and hasattr(extension, "file_name"):
                Path(*extension.name.split(".")[:-1]).mkdir(parents=True, exist_ok=True)
        super().run()
        shutil.copytree("csrc/include", package / "include", dirs_exist_ok=True)
        # Wheels hold no symbolic links, so a linker script makes -lweave work.
        (package / "lib" / "libweave.so").write_text("INPUT(libweave.so.1)\n")
        self.describe_library(package / "lib")
        if self.inplace:
            # As pip does for a wheel. Where Python may not write bytecode itself, the first fused
            # call of every process would spend most of its time parsing the compiler.
            compileall.compile_dir(package, quiet=1)


if sys.platform != "linux":
    print("weavepy has only been run on Linux", file=sys.stderr)

setup(ext_modules=describe_extensions(), cmdclass={"build_ext": BuildNative})
