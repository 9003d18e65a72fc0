#include "scheduler/fork.h"

#include "scheduler/alert.h"
#include "scheduler/config.h"
#include "scheduler/frames.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"
#include "scheduler/shared_loop.h"
#include "scheduler/slots.h"
#include "scheduler/spin.h"
#include "scheduler/thread.h"

void weave_after_fork(void) {
    weave_config.fork_generation++;
    weave_threads_after_fork();
    weave_loops_after_fork(weave_current ? weave_current->entered_loops : 0);
    weave_frames_after_fork();
    weave_pool_after_fork();
    weave_slots_after_fork();
    weave_offers_after_fork();
    weave_alert_after_fork();
    weave_spin_after_fork();
}

uint32_t weave_private_fork_generation(void) {
    return weave_config.fork_generation;
}
