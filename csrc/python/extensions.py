"""The cffi module, in API mode, and the bridge that calls Python from the pool."""

from pathlib import Path

from cffi import FFI
from setuptools import Extension

MODULE = "weavepy.runtime._native"

HEADERS = ["blocking", "config", "profile", "report"]
SCHEDULER_API = """
#define WEAVE_MAX_THREADS ...
enum { WEAVE_INVALID, WEAVE_NO_MEMORY, ... };
int weave_get_num_threads(void);
int weave_set_num_threads(int count);
int weave_set_thread_cap(int cap);

int weave_private_process_threads(void);
const char *weave_private_threads_reason(void);

bool weave_private_run_stranded(void);

#define WEAVE_SUMMARY_BYTES ...
typedef struct weave_summary {
    int64_t wall_ns, work_ns, path_ns;
    int64_t events, dropped_events;
    int threads;
    double utilisation, bound_16, bound_64;
} weave_summary;
bool weave_profiling(void);
int weave_private_profile_start(void);
int weave_private_profile_stop(const char *path, weave_summary *summary);
void weave_private_describe_profile(const weave_summary *summary, char *text);
void weave_private_follow_path(int64_t path_ns);
"""


def extensions() -> list[Extension]:
    ffi = FFI()
    ffi.cdef(SCHEDULER_API)
    ffi.set_source(MODULE, "".join(f'#include "scheduler/{name}.h"\n' for name in HEADERS))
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
            define_macros=[("_CFFI_NO_LIMITED_API", "")],
        )
        for name, paths in sources.items()
    ]
