/* Deciding whether a loop is worth sharing, and running it alone when it is not. */
#ifndef WEAVE_LOOP_H
#define WEAVE_LOOP_H

#include "platform/platform.h"

/* A loop in the one form that the pool runs. */
typedef struct weave_job {
    int64_t start, stop;
    weave_body_fn body; /* unused if there are `stages` */
    const weave_stages *stages;
    void *context;
    const weave_options *options; /* may be NULL */
    uintptr_t identity;           /* whose timings predict this loop: as a rule, the user's code */
    int64_t weight;               /* how many elements the range stands for; 0: one per index */
    int64_t min_chunk_ns;         /* for bodies that are dear to enter; 0 for native code */
    /* The body is the package's own, and waits for nothing. So a guest may run it: see guest.h. */
    bool kernel;
} weave_job;

WEAVE_API int weave_private_run(const weave_job *job);
/* weave_for, for a kernel. */
WEAVE_API int weave_private_for_kernel(int64_t start, int64_t stop, weave_body_fn body,
                                       void *context, const weave_options *options);

#endif
