"""The cffi module, in API mode, and the bridge that calls Python from the pool."""

from pathlib import Path

from cffi import FFI
from setuptools import Extension

MODULE = "weavepy.runtime._native"

SCHEDULER_API = """
#define WEAVE_MAX_THREADS ...
enum { WEAVE_INVALID, WEAVE_NO_MEMORY, ... };
int weave_get_num_threads(void);
int weave_set_num_threads(int count);
int weave_set_thread_cap(int cap);

int weave_private_process_threads(void);
const char *weave_private_threads_reason(void);

void weave_private_block_begin(void);
void weave_private_block_end(void);
bool weave_private_short_of_threads(void);
bool weave_private_run_stranded(void);

typedef enum { WEAVE_SPAN_WAIT, ... } weave_span_kind;
typedef struct { ...; } weave_span;
void weave_span_begin(weave_span *span, weave_span_kind kind, const char *name, const void *code);
void weave_span_end(weave_span *span);
int weave_private_profile_start(void);
int weave_private_profile_stop(const char *path);
void weave_private_follow_path(int64_t path_ns);
"""


def extensions() -> list[Extension]:
    ffi = FFI()
    ffi.cdef(SCHEDULER_API)
    ffi.set_source(MODULE, '#include "scheduler/private.h"')
    generated = Path("build", "cffi", "native.c")
    generated.parent.mkdir(parents=True, exist_ok=True)
    ffi.emit_c_code(str(generated))
    sources = {
        MODULE: [generated],
        "weavepy.runtime._bridge": sorted(Path("csrc/python").glob("*.c")),
    }
    return [
        Extension(
            name,
            [str(path) for path in paths],
            define_macros=[("_CFFI_NO_LIMITED_API", None)],
            libraries=[":libweave.so.1"],
            extra_link_args=["-Wl,-rpath,$ORIGIN/../lib"],
        )
        for name, paths in sources.items()
    ]
