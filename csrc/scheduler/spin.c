#include "scheduler/spin.h"

#include "scheduler/arithmetic.h"
#include "scheduler/config.h"

/* About the cost of sleeping and being woken: spinning longer cannot win back much. */
#define SPIN_NS 50000
#define CONTENDED_SPIN_NS 2000
#define ROUNDS_PER_CLOCK 16

/* Any machine takes a core away now and then, so one stall means little. The back-off starts short,
 * grows while stalls take a good part of the time between back-offs, and otherwise shrinks. */
#define SHORTEST_BACK_OFF_NS 500000
#define LONGEST_BACK_OFF_NS 128000000
#define BACK_OFF_GROWTH 8
#define RUN_PER_STALL 3
/* A stall counts for no more than this, since the whole process may have been stopped. */
#define LONGEST_STALL_NS 8000000

/* A hint: racing updates may lose a step, and no more. */
typedef struct back_off {
    _Atomic int64_t until, length;
} back_off;

static struct {
    _Alignas(WEAVE_LINE) back_off back_off;
    _Atomic int resting; /* workers */
} process;

_Thread_local weave_standing weave_own_standing;
static _Thread_local struct {
    back_off back_off;
    int64_t preemptions;
} own WEAVE_QUICK_TLS;

static inline int64_t time_left(back_off *b, int64_t now) {
    /* The upper bound is for a clock that steps back, as it can after a suspend. */
    int64_t left = atomic_load_explicit(&b->until, memory_order_relaxed) - now;
    return left > 0 && left <= 2 * LONGEST_BACK_OFF_NS ? left : 0;
}

static void start_back_off(back_off *b, int64_t now, int64_t stall_ns) {
    if (time_left(b, now))
        return;
    int64_t until = atomic_load_explicit(&b->until, memory_order_relaxed);
    int64_t length = atomic_load_explicit(&b->length, memory_order_relaxed);
    int64_t run_ns = now - stall_ns - until;
    int64_t short_run_ns = RUN_PER_STALL * weave_min(stall_ns, LONGEST_STALL_NS);
    length = run_ns < short_run_ns ? weave_min(length * BACK_OFF_GROWTH, LONGEST_BACK_OFF_NS)
                                   : length * short_run_ns / run_ns;
    length = weave_max(length, SHORTEST_BACK_OFF_NS);
    atomic_store_explicit(&b->length, length, memory_order_relaxed);
    atomic_store_explicit(&b->until, now + length, memory_order_relaxed);
}

/* ---- The whole process ---- */

bool weave_contended_at(int64_t now) {
    return time_left(&process.back_off, now) > 0;
}

void weave_note_stall(int64_t now, int64_t stall_ns) {
    start_back_off(&process.back_off, now, stall_ns);
}

void weave_private_note_contention(int64_t stall_ns) {
    weave_note_stall(weave_rough_ns(), stall_ns);
}

int64_t weave_private_back_off_ns(void) {
    int64_t length = atomic_load_explicit(&process.back_off.length, memory_order_relaxed);
    return weave_private_contended() ? length : 0;
}

bool weave_private_contended(void) {
    return weave_contended_at(weave_rough_ns());
}

/* ---- One worker ---- */

static int most_resting(void) {
    return ((int)weave_min(weave_threads(), weave_cores()) - 1) / 2;
}

void weave_note_late_loop(int64_t now, int64_t stall_ns) {
    if (!most_resting()) /* otherwise that is for the worker who stalled to say */
        weave_note_stall(now, stall_ns);
}

static void note_own_stall(int64_t now, int64_t stall_ns) {
    if (weave_own_standing == WEAVE_MUST_REST)
        return;
    if (atomic_load_explicit(&process.resting, memory_order_relaxed) >= most_resting()) {
        weave_note_stall(now, stall_ns);
    } else if (weave_own_standing == WEAVE_MAY_REST) {
        atomic_fetch_add_explicit(&process.resting, 1, memory_order_relaxed);
        weave_own_standing = WEAVE_MUST_REST;
        start_back_off(&own.back_off, now, stall_ns);
    }
}

void weave_note_slow_chunk(int64_t now, int64_t excess_ns) {
    if (excess_ns <= WEAVE_STALL_NS || weave_own_standing != WEAVE_MAY_REST || !most_resting())
        return;
    int64_t before = own.preemptions;
    if ((own.preemptions = weave_os_preemptions()) != before) /* else the indices were dear */
        note_own_stall(now, excess_ns);
}

int64_t weave_rest_left_ns(void) {
    return time_left(&own.back_off, weave_rough_ns());
}

void weave_end_rest(void) {
    weave_own_standing = WEAVE_MAY_REST;
    own.preemptions = weave_os_preemptions();
    atomic_fetch_sub_explicit(&process.resting, 1, memory_order_relaxed);
}

void weave_spin_after_fork(void) {
    weave_own_standing = WEAVE_NEVER_RESTS;
    atomic_store_explicit(&process.resting, 0, memory_order_relaxed);
}

/* ---- Spinning ---- */

bool weave_private_spin(weave_spin *spin) {
    weave_cpu_relax();
    if (spin->rounds++ % ROUNDS_PER_CLOCK != 0)
        return true;
    int64_t now = weave_rough_ns();
    if (spin->rounds == 1)
        spin->began = now;
    else if (now - spin->last > WEAVE_STALL_NS)
        note_own_stall(now, now - spin->last);
    spin->last = now;
    int64_t budget = atomic_load_explicit(&weave_config.fixed_spin_ns, memory_order_relaxed);
    if (budget < 0)
        budget = weave_contended_at(now) ? CONTENDED_SPIN_NS
                 : spin->patient         ? WEAVE_PATIENT_SPIN_NS
                                         : SPIN_NS;
    if ((uint64_t)(now - spin->began) < (uint64_t)budget)
        return true;
    *spin = (weave_spin){0};
    return false;
}
