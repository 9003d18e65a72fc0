#include "scheduler/warning.h"

#include <stdio.h>

static _Atomic(void (*)(const char *)) warning_handler;

void weave_private_on_warning(void (*handler)(const char *message)) {
    atomic_store_explicit(&warning_handler, handler, memory_order_relaxed);
}

void weave_warn(const char *message) {
    void (*handler)(const char *) = atomic_load_explicit(&warning_handler, memory_order_relaxed);
    if (handler)
        handler(message);
    else
        fprintf(stderr, "weavepy: %s\n", message);
}

void weave_warn_of_thread_failure(void) {
    static _Atomic bool warned;
    if (!atomic_exchange_explicit(&warned, true, memory_order_relaxed))
        weave_warn("could not start a worker thread: going on with fewer threads");
}
