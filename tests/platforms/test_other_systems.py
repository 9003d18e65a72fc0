"""What the Python code does on macOS and musl, as far as Linux can show it."""

import ctypes
import re

import pytest
from llvmlite import binding as llvm
from support import run_child

import weavepy as wp
from weavepy import cli, info
from weavepy.compiler.llvm import disk_cache, library, system, target
from weavepy.openmp import command, loading

MIB = 1 << 20


@pytest.fixture
def mac(monkeypatch):
    """Returns the table from which sysctlbyname answers."""
    facts = {}

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)
    def sysctlbyname(name, value, size, new, new_size):
        room, fact = ctypes.c_size_t.from_address(size), facts.get(name.decode())
        if fact is None or new or new_size or len(fact) > room.value:
            return -1
        ctypes.memmove(value, fact, len(fact))
        room.value = len(fact)
        return 0

    libc = type("libSystem", (), {"sysctlbyname": sysctlbyname})
    monkeypatch.setattr(system, "IS_MACOS", True)
    monkeypatch.setattr(system.ctypes, "CDLL", lambda name: libc)
    return facts


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ({"perflevel0.l2cachesize": (12 * MIB, 4), "perflevel0.cpusperl2": (4, 4)}, (3, 12)),
        ({"l2cachesize": (MIB, 8), "l3cachesize": (16 * MIB, 8)}, (1, 16)),
        ({}, (0.5, 8)),
    ],
)
def test_the_caches_of_a_mac(mac, numbers, expected):
    mac.update({f"hw.{name}": n.to_bytes(size, "little") for name, (n, size) in numbers.items()})
    assert system.cache_sizes.__wrapped__() == tuple(size * MIB for size in expected)


def test_the_names_of_a_mac(mac, monkeypatch):
    mac["machdep.cpu.brand_string"] = b"Apple M2\0"
    assert info.cpu_model() == "Apple M2"
    assert library._path().endswith("/binding/libllvmlite.dylib")
    monkeypatch.setenv("HOME", "/Users/a")
    monkeypatch.delenv("WEAVEPY_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert disk_cache.cache_directory() == "/Users/a/Library/Caches/weavepy"


def test_an_arm_cpu_has_neon_although_llvm_lists_no_features(monkeypatch):
    monkeypatch.setattr(system, "IS_ARM", True)
    monkeypatch.setattr(target, "cpu_and_features", lambda: ("apple-m1", ""))
    found = target._target.__wrapped__("")
    assert (found.name, found.registers, found.has_fma) == ("generic", 32, True)


def assembly(convention, body):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machines = llvm.Target.from_triple(convention.triple)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {convention.triple}")
    machine = machines.create_target_machine(features=convention.features, reloc="pic")
    source = f"define void @kernel(ptr %p) nounwind {convention.attributes} {{\n{body}\nret void}}"
    return machine.emit_assembly(llvm.parse_assembly(source))


def test_a_kernel_that_is_short_of_registers_leaves_apples_alone():
    body = "\n".join(f"%v{n} = load volatile i64, ptr %p" for n in range(40))
    body += "".join(f"\nstore volatile i64 %v{n}, ptr %p" for n in range(40))
    taken = re.compile(r"ldr\s+(x18|x29), \[x0\]")
    on_linux = assembly(system.Convention("aarch64-unknown-linux-gnu"), body)
    assert set(taken.findall(on_linux)) == {"x18", "x29"}
    on_macos = assembly(system.macos_convention(is_arm=True), body)
    assert not taken.search(on_macos) and "x18" not in on_macos


SINE_AND_COSINE = """
%x = load double, ptr %p
%both = call {double, double} @llvm.sincos.f64(double %x)
store {double, double} %both, ptr %p
"""


@pytest.mark.parametrize("machine", ["aarch64", "x86_64"])
def test_a_kernel_for_macos_does_not_call_sincos(machine):
    assert "sincos" in assembly(system.Convention(f"{machine}-unknown-linux-gnu"), SINE_AND_COSINE)
    macos = system.macos_convention(is_arm=machine == "aarch64")
    assert "sincos" not in assembly(macos, SINE_AND_COSINE)


def test_the_convention_reaches_llvm_and_the_caches_keys():
    source = f"define void @kernel(ptr %p) nounwind {{{SINE_AND_COSINE}ret void}}"
    run_child(f"""
        from weavepy.compiler.llvm import library, linker, system

        identity = library.host_identity.__wrapped__()
        system.CONVENTION = system.macos_convention(system.IS_ARM)
        assert library.host_identity() != identity
        assert sorted(linker.link(library.ask({source!r}).result())[1]) == [b"cos", b"sin"]
    """)


def test_without_the_openmp_library_both_ways_to_it_refuse(monkeypatch, tmp_path, capsys):
    for module in (command, loading):
        monkeypatch.setattr(module, "RUNTIME", tmp_path / "libgomp.so.1")
    monkeypatch.setattr(command.os, "execvpe", lambda *_: pytest.fail("the program was started"))
    with pytest.raises(RuntimeError, match="needs Linux with glibc") as refusal:
        wp.openmp.install()
    assert cli.main(["run", "--", "true"]) == 126
    assert capsys.readouterr().err == f"weavepy run: {refusal.value}\n"
