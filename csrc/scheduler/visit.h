/* One thread's part in one loop: calling the body, and the stages around it. */
#ifndef WEAVE_VISIT_H
#define WEAVE_VISIT_H

#include "scheduler/config.h"

/* All that is needed to call a loop's body. */
typedef struct weave_callee {
    weave_body_fn body;
    const weave_stages *stages;
    void *context;
    int64_t grain; /* 0: any range in one call */
    const char *name;
    uintptr_t identity;
} weave_callee;

typedef struct weave_visit {
    const weave_callee *callee;
    void *state;
    bool prepared;   /* `before` has succeeded */
    int64_t indices; /* that this thread ran */
    int64_t path_ns; /* for profiles: the longest chain of work through one of its chunks */
} weave_visit;

/* The calling thread's duty to call the poll function. */
typedef struct weave_watch {
    int (*poll)(void *context);
    void *context;
    int64_t due_ns;
} weave_watch;

#define WEAVE_POLL_NS 20000000

static inline int weave_watch_poll(weave_watch *watch, int64_t now) {
    if (!watch->poll || now < watch->due_ns)
        return 0;
    watch->due_ns = now + WEAVE_POLL_NS;
    return watch->poll(watch->context);
}

int weave_visit_call_slowly(weave_visit *visit, int64_t start, int64_t stop, bool stolen);

static inline int weave_visit_call(weave_visit *visit, int64_t start, int64_t stop, bool stolen) {
    const weave_callee *callee = visit->callee;
    visit->indices += stop - start;
    if (WEAVE_UNLIKELY(callee->stages != NULL) || weave_profiling())
        return weave_visit_call_slowly(visit, start, stop, stolen);
    return callee->body(start, stop, callee->context);
}

static inline int weave_visit_end(weave_visit *visit) {
    if (WEAVE_LIKELY(!visit->prepared))
        return 0;
    return visit->callee->stages->after(visit->state, visit->callee->context);
}

#endif
