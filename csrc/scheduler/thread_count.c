/* Reading and changing the thread count while the pool runs. */
#include "scheduler/arithmetic.h"
#include "scheduler/config.h"
#include "scheduler/frames.h"
#include "scheduler/pool.h"
#include "scheduler/thread.h"

int weave_get_num_threads(void) {
    weave_thread *self = weave_self();
    return self ? weave_allowed_threads(self) : 1;
}

int weave_set_num_threads(int count) {
    if (count < 1 || count > WEAVE_MAX_THREADS)
        return WEAVE_INVALID;
    weave_configure();
    atomic_store_explicit(&weave_config.threads, count, memory_order_relaxed);
    weave_pool_offer_tasks();
    return WEAVE_OK;
}

int weave_set_thread_cap(int cap) {
    if (cap < 0)
        return WEAVE_INVALID;
    weave_thread *self = weave_self();
    if (!self)
        return WEAVE_NO_MEMORY;
    weave_offer_frames();
    int previous = self->context.cap;
    self->context.cap = (uint16_t)weave_min(cap, WEAVE_MAX_THREADS);
    return previous;
}
