/* The monitor thread, which oversubscribes the cores for work that lasts.
 *
 * Threads beyond the number of cores only slow short work down, yet bodies that block need them.
 * So work starts with one thread per core, and this thread, which exists only if some were held
 * back, brings in the rest for work that is still waiting a whole tick later. Tasks come in
 * streams that always have some waiting, so for them the cores must also have room, or none of
 * them have moved for a while. */
#ifndef WEAVE_MONITOR_H
#define WEAVE_MONITOR_H

/* The start routine of the thread. */
void *weave_monitor_main(void *unused);

#endif
