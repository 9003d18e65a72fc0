/* The turns mode: members that wait for one another share a thread, each on a stack of its own. */
#ifndef WEAVE_OPENMP_FIBERS_H
#define WEAVE_OPENMP_FIBERS_H

#include "openmp/team.h"

/* For a member that waits: lets another run on this thread, and says whether there was one. */
bool fibers_yield(team *team, const backoff *backoff);
int fibers_finish_all(team *team);
void fibers_free(void);
bool fibers_running(void);
extern _Thread_local int fibers_started __attribute__((tls_model("initial-exec")));

/* After a member that the thread claimed: ends those that it took on meanwhile, and counts them. */
static inline int fibers_finish(team *team) {
    return WEAVE_UNLIKELY(fibers_started) ? fibers_finish_all(team) : 0;
}

/* Begins a span in which the member may yield. On a fiber it would cross those of other fibers, so
 * it is left out: each turn that a fiber takes is one span. */
static inline void yielding_span_begin(weave_span *span, weave_span_kind kind, const char *name,
                                       const void *code) {
    span->session = 0;
    if (weave_profiling() && !fibers_running())
        weave_private_span_begin(span, kind, name, code);
}

#endif
