/* One thread's part in one loop: calling the body, and the stages around it. */
#ifndef WEAVE_PARTICIPANT_H
#define WEAVE_PARTICIPANT_H

#include "scheduler/profile.h"

/* All that is needed to call a loop's body. */
typedef struct weave_callee {
    weave_body_fn body;
    const weave_stages *stages;
    void *context;
    int64_t grain; /* 0: any range in one call */
    const char *name;
    uintptr_t identity;
} weave_callee;

typedef struct weave_participant {
    const weave_callee *callee;
    void *state;
    bool prepared;   /* `before` has succeeded */
    int64_t indices; /* that this thread ran */
    int64_t path_ns; /* for profiles: the longest chain of work through one of its chunks */
} weave_participant;

/* The calling thread's duty to call the poll function. */
typedef struct weave_poller {
    int (*poll)(void *context);
    void *context;
    int64_t due_ns;
} weave_poller;

#define WEAVE_POLL_NS 20000000

static inline int weave_poll_if_due(weave_poller *poller, int64_t now) {
    if (!poller->poll || now < poller->due_ns)
        return 0;
    poller->due_ns = now + WEAVE_POLL_NS;
    return poller->poll(poller->context);
}

int weave_participant_call_slowly(weave_participant *participant, int64_t start, int64_t stop,
                                  bool stolen);

static inline int weave_participant_call(weave_participant *participant, int64_t start,
                                         int64_t stop, bool stolen) {
    const weave_callee *callee = participant->callee;
    participant->indices += stop - start;
    if (WEAVE_UNLIKELY(callee->stages != NULL) || weave_profiling())
        return weave_participant_call_slowly(participant, start, stop, stolen);
    return callee->body(start, stop, callee->context);
}

static inline int weave_participant_end(weave_participant *participant) {
    if (WEAVE_LIKELY(!participant->prepared))
        return 0;
    return participant->callee->stages->after(participant->state, participant->callee->context);
}

#endif
