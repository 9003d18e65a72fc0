#include "openmp/kmpc.h"

static _Atomic int32_t threads_numbered;

int32_t kmpc_global_number(void) {
    static _Thread_local int32_t one_more __attribute__((tls_model("initial-exec")));
    if (WEAVE_UNLIKELY(!one_more))
        one_more = 1 + atomic_fetch_add_explicit(&threads_numbered, 1, memory_order_relaxed);
    return one_more - 1;
}

ENTRY int32_t __kmpc_global_thread_num(void) {
    return kmpc_global_number();
}

ENTRY int32_t __kmpc_global_num_threads(void) {
    kmpc_global_number();
    return atomic_load_explicit(&threads_numbered, memory_order_relaxed);
}

ENTRY void __kmpc_begin(void) {}
ENTRY void __kmpc_end(void) {}

/* Objects from Intel's compilers name these. */
ENTRY const int _You_must_link_with_Intel_OpenMP_library = 1;
ENTRY const int _You_must_link_with_exactly_one_OpenMP_library = 1;

/* libomptarget asks this before it uses a device. It would go on to disagree with our routines
 * about which device is the host. */
ENTRY int __kmpc_get_target_offload(void) {
    fail("this program offloads through libomptarget, which needs LLVM's own OpenMP runtime: run "
         "it without weavepy's");
}

ENTRY void __kmpc_error(const void *location, int severity, const char *message) {
    enum { WARNING = 1, FATAL };
    (void)location;
    report_error_directive(message, SIZE_MAX, severity == FATAL);
}
