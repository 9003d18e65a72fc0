"""LLVM's description of this CPU. It is kept on disk, since asking means loading LLVM."""

from functools import cache

from weavepy.compiler.llvm import disk_cache, library
from weavepy.compiler.llvm._native import Job
from weavepy.runtime import get_num_threads

# Takes LLVM through most of the pages and tables that it sets up on first use.
_REHEARSAL = """
define void @kernel(ptr %data, i64 %count) nounwind {
entry:
br label %loop
loop:
%index = phi i64 [0, %entry], [%next, %loop]
%place = getelementptr <8 x float>, ptr %data, i64 %index
%old = load <8 x float>, ptr %place
%new = fadd <8 x float> %old, splat (float 1.0)
store <8 x float> %new, ptr %place
%next = add i64 %index, 1
%more = icmp slt i64 %next, %count
br i1 %more, label %loop, label %end
end:
ret void
}
"""
_rehearsals: list[Job] = []  # A job that nobody holds is withdrawn.


@cache
def cpu_and_features() -> tuple[str, str]:
    """Such as "znver3" and "+avx2,-avx512f"."""
    key = disk_cache.digest(b"host " + library.host_identity())
    stored = disk_cache.read(key)
    answer = stored or library.ask().result()
    cpu, _, features = answer.decode().partition(",")
    if not stored:
        # No kernel is on disk either, so LLVM can get ready while the first is planned.
        if get_num_threads() > 1:
            _rehearsals.append(library.ask(_REHEARSAL, cpu, features))
        disk_cache.write(key, answer)
    return cpu, features
