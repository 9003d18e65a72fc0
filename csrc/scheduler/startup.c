/* What runs when the library is loaded.
 *
 * Offering work may start a thread, and that thread runs work which offers more. So the modules
 * that start threads lie below what those threads run, and are handed their start routines here. */
#include <pthread.h>

#include "scheduler/alert.h"
#include "scheduler/fork.h"
#include "scheduler/monitor.h"
#include "scheduler/slots.h"
#include "scheduler/worker.h"

__attribute__((constructor)) static void set_up(void) {
    weave_slots_set_up(weave_worker_main);
    weave_alert_set_up(weave_monitor_main);
    pthread_atfork(NULL, NULL, weave_after_fork);
}
