"""macos.py FOLDER: builds the package for both kinds of Mac, and checks the files as dyld would.

Zig's compiler has Apple's headers and the list of libSystem's symbols. Its linker makes no bundles,
so clang and lld link, with the flags that a Mac's Python gives.
"""

import re
import shlex
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

import crossing

ZIG = "ziglang==0.17.1"  # Pinned, because a new compiler brings new warnings.
RELEASE = "13.0"
SYSTEM = "/usr/lib/libSystem.B.dylib"
SCHEDULER = "@rpath/libweave.dylib"

# From <mach-o/loader.h> and <mach-o/nlist.h>.
MAGIC, DYLIB, BUNDLE, HAS_THREAD_LOCALS = 0xFEEDFACF, 6, 8, 0x800000
CPU_TYPES = {"arm64": 0x0100000C, "x86_64": 0x01000007}
SYMBOLS, LOAD, NAME, RPATH = 0x2, 0xC, 0xD, 0x8000001C
DEBUGGING, PRIVATE, KIND, EXTERNAL, ANY_LIBRARY = 0xE0, 0x10, 0x0E, 0x01, 0xFE


@dataclass
class MachO:
    cpu: int
    kind: int
    flags: int
    paths: dict[int, list[str]] = field(default_factory=lambda: {LOAD: [], NAME: [], RPATH: []})
    exported: set[str] = field(default_factory=set)
    unresolved: set[str] = field(default_factory=set)


def read(path: Path) -> MachO:
    data = path.read_bytes()

    def text(at: int) -> str:
        return data[at : data.index(0, at)].decode()

    magic, cpu, _, kind, commands, _, flags = struct.unpack_from("<7I", data)
    assert magic == MAGIC, path
    file, at = MachO(cpu, kind, flags), 32
    for _ in range(commands):
        command, size, offset, count, strings = struct.unpack_from("<5I", data, at)
        if command in file.paths:
            file.paths[command].append(text(at + offset))
        elif command == SYMBOLS:
            table = struct.iter_unpack("<IBBHQ", data[offset : offset + 16 * count])
            for name, sort, _, details, _ in table:
                if sort & (DEBUGGING | PRIVATE | EXTERNAL) != EXTERNAL:
                    continue
                if sort & KIND:
                    file.exported.add(text(strings + name))
                elif details >> 8 == ANY_LIBRARY:
                    file.unresolved.add(text(strings + name))
        at += size
    return file


def check(package: Path, machine: str) -> None:
    library = read(package / "lib/libweave.dylib")
    assert (library.cpu, library.kind) == (CPU_TYPES[machine], DYLIB)
    assert library.paths == {NAME: [SCHEDULER], LOAD: [SYSTEM], RPATH: []}, library.paths
    assert library.flags & HAS_THREAD_LOCALS, "dyld might unload it under its workers"
    assert not library.unresolved, library.unresolved
    header = (package / "include/weave.h").read_text()
    public = {
        f"_{name}" for name in re.findall(r"^WEAVE_API .*?(weave_\w+)(?:\(| W)", header, re.M)
    }
    exported = {name for name in library.exported if not name.startswith("_weave_private_")}
    assert exported == public, exported ^ public
    assert "/lib/libweave.dylib" in (package / "lib/cmake/weave/weave-config.cmake").read_text()

    assert sorted(package.rglob("*.so*")) == [package / f"{name}.so" for name in crossing.MODULES]
    for name in crossing.MODULES:
        module = read(path := package / f"{name}.so")
        assert (module.cpu, module.kind) == (CPU_TYPES[machine], BUNDLE), path
        assert sorted(module.paths[LOAD]) == [SYSTEM, SCHEDULER], (path, module.paths)
        (search,) = module.paths[RPATH]
        assert (path.parent / search.removeprefix("@loader_path/")).resolve() == package / "lib"
        assert module.exported == {f"_PyInit_{path.stem}"}, (path, module.exported)
        foreign = {each for each in module.unresolved if not each.startswith(("_Py", "__Py"))}
        assert module.unresolved and not foreign, (path, foreign)


def make_sdk(folder: Path, zig: Path) -> Path:
    """Apple's has these libraries too, all standing for libSystem."""
    listing = (zig / "lib/libc/darwin/libSystem.tbd").read_text()
    # An older lld knows no variants of arm64e, nor that arm64 programs link to its libraries.
    listing = re.sub(r",\s*arm64e\.\w+-\w+|\barm64e\.\w+-\w+,\s*", "", listing)
    listing = re.sub(r"arm64e\.\w+-\w+", "arm64e-maccatalyst", listing)
    (libraries := folder / "usr/lib").mkdir(parents=True, exist_ok=True)
    for name in ("System", "m", "dl", "pthread"):
        (libraries / f"lib{name}.tbd").write_text(listing.replace("arm64e-macos", "arm64-macos"))
    return folder


def build(folder: Path, machine: str, zig: Path, sdk: Path) -> Path:
    target = f"{machine.replace('arm64', 'aarch64')}-macos.{RELEASE}"
    # Python's and NumPy's headers are this machine's, and all that they miss there is <endian.h>.
    (folder / "include").mkdir(exist_ok=True)
    (folder / "include/endian.h").write_text("#include <machine/endian.h>\n")
    headers = [f"-I{crossing.python_headers(folder)}", "-idirafter", f"{folder}/include"]
    compiler = shlex.join([f"{zig}/zig", "cc", "-target", target, *headers])
    # clang's warnings do not depend on optimisation, which would take most of the time.
    flags = "-O0 -g0 -fno-sanitize=undefined -Wall -Wextra -Werror"
    cache = f"ZIG_GLOBAL_CACHE_DIR={shlex.quote(str(folder / 'cache'))}"
    script = f'{cache} exec {compiler} "$@" {flags}'
    linker = ["clang", "-target", f"{machine}-apple-macos{RELEASE}", "-isysroot", str(sdk)]
    linker += ["-fuse-ld=lld", "-Wl,-fatal_warnings", "-bundle", "-undefined", "dynamic_lookup"]
    return crossing.build(
        crossing.copy_checkout(folder / machine),
        f"macosx-{RELEASE}-{machine}",
        CC=str(crossing.write_script(folder / f"cc-{machine}", script)),
        LDSHARED=shlex.join(linker),
        EXT_SUFFIX=".so",
    )


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    crossing.install(folder / "zig", ZIG)
    zig = folder / "zig/ziglang"
    sdk = make_sdk(folder / "sdk", zig)
    for machine in CPU_TYPES:
        check(build(folder, machine, zig, sdk), machine)
        print(f"the package builds and links for macOS on {machine}", flush=True)


if __name__ == "__main__":
    main()
