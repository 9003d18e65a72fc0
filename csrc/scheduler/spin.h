/* How long to spin before sleeping, and noticing when others want the cores.
 *
 *     weave_spin spin = {0};
 *     while (!ready())
 *         if (!weave_private_spin(&spin))
 *             sleep_on_a_futex();
 */
#ifndef WEAVE_SPIN_H
#define WEAVE_SPIN_H

#include "platform/platform.h"

typedef struct weave_spin {
    int64_t began, last;
    uint32_t rounds;
    bool patient; /* spin for longer, since the wait is likely to end soon */
} weave_spin;

/* Pauses once. Returns false when the budget, which shrinks under contention, is spent. */
WEAVE_API bool weave_private_spin(weave_spin *spin);
/* Whether threads of this process have lately been kept off their cores. */
WEAVE_API bool weave_private_contended(void);
/* If so, the length of the present back-off, which grows while the contention lasts; else 0. */
WEAVE_API int64_t weave_private_back_off_ns(void);
/* Reports evidence of that, such as a long wait for a thread that had little to do. */
WEAVE_API void weave_private_note_contention(int64_t stall_ns);

#define WEAVE_PATIENT_SPIN_NS 250000

/* A delay this long means that a thread was off its core. Such stalls start a back-off. */
#define WEAVE_STALL_NS 300000
void weave_note_stall(int64_t now, int64_t stall_ns);
bool weave_contended_at(int64_t now);

/* A worker that stalls backs off alone: it rests, and leaves short loops to the others. The whole
 * process backs off only when half of its threads would be resting, so at once if it has two. */
typedef enum weave_standing { WEAVE_NEVER_RESTS, WEAVE_MAY_REST, WEAVE_MUST_REST } weave_standing;
extern _Thread_local weave_standing weave_own_standing WEAVE_QUICK_TLS;

/* This thread's loop has waited for some thread that stalled. */
void weave_note_late_loop(int64_t now, int64_t stall_ns);
/* This thread's chunk took so much longer than expected, perhaps because it was off its core. */
void weave_note_slow_chunk(int64_t now, int64_t excess_ns);
/* For a worker that must rest. */
int64_t weave_rest_left_ns(void);
void weave_end_rest(void);

void weave_spin_after_fork(void);

#endif
