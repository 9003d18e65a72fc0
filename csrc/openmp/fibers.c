/* When the member on a thread's own stack has to wait, it claims a member that has not started and
 * runs it on a fiber, until that waits too. So the caller can finish even a region with barriers
 * alone. A fiber never moves to another thread, its carrier.
 *
 * A member that waited in a way of its own would never give its turn up, and nothing could rescue
 * the others. So this is only for code that is known not to. */
#include "openmp/fibers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "openmp/slots.h"

#define LATE_NS 200000
#define GUARD_BYTES ((size_t)64 << 10)

/* A stack, which serves one member after another. */
typedef struct fiber {
    struct fiber *next;
    member *member; /* NULL if it is idle */
    ucontext_t context;
    void *mapping;
    size_t bytes;
} fiber;

typedef struct carrier {
    team *team;
    fiber *idle, *waiting; /* the latter is a queue */
    fiber **last;
    fiber *running; /* NULL while the thread is on its own stack */
    ucontext_t own_stack;
} carrier;

_Thread_local int fibers_started;
static _Thread_local carrier *own_carrier __attribute__((tls_model("initial-exec")));

static void fiber_main(void) {
    carrier *carrier = own_carrier;
    for (fiber *own = carrier->running;;) {
        own->member->team->run_member(own->member->team, own->member->number);
        own->member = NULL;
        swapcontext(&own->context, &carrier->own_stack);
    }
}

static __attribute__((noinline)) fiber *create_fiber(void) {
    fiber *built = allocate(1, sizeof *built);
    size_t chosen = atomic_load_explicit(&settings.chosen_stack_bytes, memory_order_relaxed);
    built->bytes = GUARD_BYTES + (chosen ? chosen : USUAL_STACK);
    built->mapping = mmap(NULL, built->bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (built->mapping == MAP_FAILED || mprotect(built->mapping, GUARD_BYTES, PROT_NONE) != 0)
        fail("the OpenMP runtime cannot map a stack of %zu bytes", built->bytes);
    getcontext(&built->context);
    built->context.uc_stack.ss_sp = built->mapping;
    built->context.uc_stack.ss_size = built->bytes;
    makecontext(&built->context, fiber_main, 0);
    return built;
}

/* Runs a fiber until it waits or ends. */
static void switch_to(carrier *carrier, fiber *fiber) {
    member *outer = running_member;
    running_member = fiber->member;
    carrier->running = fiber;
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_REGION, NULL, carrier->team->code);
    swapcontext(&carrier->own_stack, &fiber->context);
    weave_span_end(&span);
    carrier->running = NULL;
    running_member = outer;
    if (fiber->member) {
        fiber->next = NULL;
        *carrier->last = fiber;
        carrier->last = &fiber->next;
    } else {
        fiber->next = carrier->idle;
        carrier->idle = fiber;
    }
}

static bool is_held(const member *member) {
    /* At a barrier it may have taken a task, without which the barrier will not open. */
    return member->task == &member->implicit && !barrier_is_open(member);
}

/* Returns false if each fiber is held at a barrier, or there is none. */
static bool resume_a_fiber(carrier *carrier) {
    fiber **link = &carrier->waiting;
    while (*link && is_held((*link)->member))
        link = &(*link)->next;
    fiber *ready = *link;
    if (!ready)
        return false;
    if (!(*link = ready->next))
        carrier->last = link;
    switch_to(carrier, ready);
    return true;
}

/* A region may begin with a barrier, and then the first thread there would take all the work. So it
 * leaves the others their shares, unless they are late. */
static bool may_start_a_fiber(team *team, const backoff *backoff) {
    return slots_count_open(team) &&
           ((1 + fibers_started) * slots_count_claimers(team) < team->setting.size ||
            backoff->yielded_ns - backoff->began_ns > LATE_NS);
}

static bool start_a_fiber(team *team) {
    int number = slots_claim_open(team);
    if (number == NOBODY)
        return false;
    if (!own_carrier) {
        own_carrier = allocate(1, sizeof *own_carrier);
        own_carrier->last = &own_carrier->waiting;
    }
    fiber *fiber = own_carrier->idle ? own_carrier->idle : create_fiber();
    own_carrier->idle = fiber->next;
    fiber->member = team->members[number];
    own_carrier->team = team;
    fibers_started++;
    switch_to(own_carrier, fiber);
    return true;
}

bool fibers_yield(team *team, const backoff *backoff) {
    carrier *carrier = own_carrier;
    if (carrier && carrier->running) {
        swapcontext(&carrier->running->context, &carrier->own_stack);
        return true;
    }
    return (may_start_a_fiber(team, backoff) && start_a_fiber(team)) ||
           (carrier && resume_a_fiber(carrier));
}

int fibers_finish_all(team *team) {
    /* A region nested in a member ends without a look at the fibers of the one around it. */
    if (own_carrier->team != team)
        return 0;
    /* The member on the thread's own stack has passed every barrier, so none holds a fiber. */
    while (resume_a_fiber(own_carrier)) {
    }
    int count = fibers_started;
    fibers_started = 0;
    return count;
}

bool fibers_running(void) {
    return own_carrier && own_carrier->running;
}

void fibers_free(void) {
    /* A thread that is made to exit inside a fiber is still using that stack. */
    if (!own_carrier || fibers_started)
        return;
    for (fiber *each; (each = own_carrier->idle);) {
        own_carrier->idle = each->next;
        munmap(each->mapping, each->bytes);
        free(each);
    }
    free(own_carrier);
    own_carrier = NULL;
}
