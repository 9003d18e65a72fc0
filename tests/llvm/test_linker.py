"""Linked images run: here through the loader, and for aarch64 under an emulator."""

import math
import shutil

import numpy as np
import pytest
from llvmlite import binding as llvm
from support import ROOT, run_command
from support.kernels import run_kernel

from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.llvm.linker import link
from weavepy.compiler.llvm.system import macos_convention

# Tables of every alignment, pages apart, a jump table, two imports, and a call in tail position.
SOURCE = """
@gap = internal constant [9000 x i8] zeroinitializer, section ".rodata.gap"
@bytes = internal constant [3 x i8] [i8 7, i8 11, i8 13]
@shorts = internal constant [2 x i16] [i16 300, i16 500]
@singles = internal constant [2 x float] [float 0.5, float 0.25]
@doubles = internal constant [2 x double] [double 1.5, double 2.5]
@pair = internal constant <2 x double> <double 1.0e3, double 1.0e4>
declare double @cos(double)
declare double @fmod(double, double)
declare ptr @memset(ptr, i32, i64)

define void @kernel(ptr %words) nounwind {
  %out = load ptr, ptr %words
  %x = load double, ptr %out
  %which = fptosi double %x to i64
  switch i64 %which, label %other [i64 0, label %b  i64 1, label %s  i64 2, label %f
    i64 3, label %d  i64 4, label %v  i64 5, label %table  i64 6, label %calls  i64 7, label %far]
b:
  %b0 = load volatile i8, ptr getelementptr (i8, ptr @bytes, i64 1)
  %b1 = uitofp i8 %b0 to double
  br label %end
s:
  %s0 = load volatile i16, ptr getelementptr (i16, ptr @shorts, i64 1)
  %s1 = uitofp i16 %s0 to double
  br label %end
f:
  %f0 = load volatile float, ptr getelementptr (float, ptr @singles, i64 1)
  %f1 = fpext float %f0 to double
  br label %end
d:
  %d1 = load volatile double, ptr getelementptr (double, ptr @doubles, i64 1)
  br label %end
v:
  %v0 = load volatile <2 x double>, ptr @pair
  %v1 = fmul <2 x double> %v0, <double 3.0, double 0.125>
  store <2 x double> %v1, ptr %out
  ret void
table:
  %t0 = getelementptr i8, ptr getelementptr (i8, ptr @bytes, i64 -3), i64 %which
  %t1 = load volatile i8, ptr %t0
  %t2 = uitofp i8 %t1 to double
  br label %end
calls:
  %c0 = call double @cos(double %x)
  %c1 = call double @fmod(double %x, double %c0)
  br label %end
far:
  %g0 = load volatile i8, ptr getelementptr (i8, ptr @gap, i64 8999)
  %g1 = uitofp i8 %g0 to double
  br label %end
other:
  %ignored = tail call ptr @memset(ptr %out, i32 0, i64 %which)
  ret void
end:
  %y = phi double [%b1, %b], [%s1, %s], [%f1, %f], [%d1, %d], [%t2, %table], [%c1, %calls],
    [%g1, %far]
  store double %y, ptr %out
  ret void
}
"""
EXPECTED = [11, 500, 0.25, 2.5, 3000, 13, math.fmod(6, math.cos(6)), 0, 0]
RUNNER = r"""
#include <dlfcn.h>
#include <stdio.h>
#include "llvm/code.h"

int main(int count, char **names) {
    static char image[1 << 16];
    void *imports[8];
    size_t size = fread(image, 1, sizeof image, fopen("image", "rb"));
    for (int i = 1; i < count; i++)
        imports[i - 1] = dlsym(RTLD_DEFAULT, names[i]);
    void (*kernel)(double **) = code_map(image, size, imports, count - 1);
    for (int which = 0; which < 9; which++) {
        double data[2] = {which}, *word = data;
        kernel(&word);
        printf("%.17g\n", data[0]);
    }
}
"""


def object_for(triple, source=SOURCE):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    machine = target.create_target_machine(opt=2, reloc="pic", codemodel="small")
    return machine.emit_object(llvm.parse_assembly(source))


def test_constants_and_imports_on_this_machine():
    (kernel,) = compile_kernels([SOURCE])
    data = np.array([[which, 0.0] for which in range(len(EXPECTED))])
    for row in data:
        run_kernel(kernel, row.ctypes.data)
    assert data[:, 0].tolist() == EXPECTED


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
@pytest.mark.parametrize("is_macos", [False, True])
def test_constants_and_imports_on_aarch64(tmp_path, is_macos):
    triple = macos_convention(is_arm=True).triple if is_macos else "aarch64-linux-gnu"
    image, imports = link(object_for(triple))
    (tmp_path / "image").write_bytes(image)
    (tmp_path / "main.c").write_text(RUNNER)
    sources = ["main.c", ROOT / "csrc/llvm/code.c", f"-I{ROOT}/csrc", "-D_GNU_SOURCE"]
    if is_macos:
        sources += ["-D__APPLE__", f"-I{ROOT}/tests/platforms/apple"]
    run_command(["aarch64-linux-gnu-gcc", *sources, "-Wl,--no-as-needed", "-lm"], cwd=tmp_path)
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "a.out", *map(bytes.decode, imports)]
    for env in [{}, {"NO_MAP_JIT": 1}][: 1 + is_macos]:
        printed = run_command(command, cwd=tmp_path, env=env).stdout.split()
        assert [float(number) for number in printed] == pytest.approx(EXPECTED, rel=1e-14)


@pytest.mark.parametrize(
    ("declaration", "statement", "message"),
    [
        ("@n = internal global i8 1", "store volatile i8 2, ptr @n", "no variables"),
        ("@n = external global i8", "store volatile i8 2, ptr @n", "relocation of type"),
        ("declare void @no_such_name()", "call void @no_such_name()", "calls no_such_name"),
        ("define void @first() nounwind { ret void }", "", "the first function"),
    ],
)
def test_what_cannot_be_linked_is_refused(declaration, statement, message):
    source = f"{declaration}\ndefine void @kernel() nounwind {{\n{statement}\nret void\n}}"
    with pytest.raises(RuntimeError, match=message):
        compile_kernels([source])


def test_another_architecture_is_refused():
    elf = object_for("powerpc64le-linux-gnu", "define void @kernel() nounwind { ret void }")
    with pytest.raises(RuntimeError, match="only for x86-64 and aarch64"):
        link(elf)
