/* Requests to LLVM, which the pool works on while their owner does something else. */
#ifndef WEAVE_LLVM_JOBS_H
#define WEAVE_LLVM_JOBS_H

#include "llvm/backend.h"

typedef struct job job;

/* Call once, before the rest. Returns 0 or an errno. */
int jobs_initialise(void);

/* Queues a copy of `request`. Returns NULL if memory ran out. */
job *job_start(const backend_request *request);

/* The answer, which lives as long as the job, or NULL if about 20 ms did not bring it. */
const backend_answer *job_wait(job *awaited);

/* Frees the job without waiting. If it has not begun, it never will. */
void job_release(job *unwanted);

/* Drops the queued jobs and waits for the running ones, before LLVM's destructors run. */
void jobs_end(void);

#endif
