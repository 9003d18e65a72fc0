/* A worker's life: help with a loop, run a task, spin, park. */
#ifndef WEAVE_WORKER_H
#define WEAVE_WORKER_H

#include "platform/platform.h"

/* The start routine of the thread. `argument` is for weave_slot_occupy. */
void *weave_worker_main(void *argument);

WEAVE_API bool weave_private_is_worker(void);

#endif
