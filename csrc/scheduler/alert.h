/* Starting and waking the monitor thread, which exists only once work has been held back. */
#ifndef WEAVE_ALERT_H
#define WEAVE_ALERT_H

#include "platform/platform.h"

/* Once, at load time. Gives the monitor thread's start routine. */
void weave_alert_set_up(void *(*monitor)(void *));

/* Any thread, after it has offered work and kept some threads out of it. */
void weave_alert_monitor(void);

/* Monitor only. Sleeps between two looks. */
void weave_alert_pause(int64_t timeout_ns);
/* Monitor only. To sleep until the next alert it prepares, then looks for work, and then waits,
 * saying whether it found any. An alert that comes after the first step is not lost. */
void weave_alert_prepare_wait(void);
void weave_alert_wait(bool found_work);

void weave_alert_after_fork(void);

#endif
