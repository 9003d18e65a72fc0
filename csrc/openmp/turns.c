/* Lets members that wait for one another take turns on one thread.
 *
 * The member on the thread's own stack is the host. When it has to wait, it claims a member that
 * has not started and runs it as a guest, on another stack, until that waits too. So the caller can
 * finish even a region with barriers alone. A guest never moves to another thread.
 *
 * A member that waited in a way of its own would never give its turn up, and nothing could rescue
 * the others. So this is only for code that is known not to. */
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "openmp/team.h"

#define USUAL_STACK ((size_t)8 << 20)
#define LATE_NS 200000
#define GUARD_BYTES ((size_t)64 << 10)

/* A stack, which serves one guest after another. */
typedef struct room {
    struct room *next;
    member *guest; /* NULL if it is vacant */
    ucontext_t context;
    void *mapping;
    size_t bytes;
} room;

typedef struct house {
    team *team;
    room *vacant, *waiting; /* the latter is a queue */
    room **last;
    room *running; /* NULL while the host is */
    ucontext_t host;
} house;

_Thread_local int guests_started;
static _Thread_local house *own_house __attribute__((tls_model("initial-exec")));

static void serve_guests(void) {
    house *house = own_house;
    for (room *own = house->running;;) {
        team_run_member(own->guest->team, own->guest->number);
        own->guest = NULL;
        swapcontext(&own->context, &house->host);
    }
}

static __attribute__((noinline)) room *build_room(void) {
    room *built = allocate(1, sizeof *built);
    built->bytes = GUARD_BYTES + (settings.stack_bytes ? settings.stack_bytes : USUAL_STACK);
    built->mapping = mmap(NULL, built->bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (built->mapping == MAP_FAILED || mprotect(built->mapping, GUARD_BYTES, PROT_NONE) != 0)
        fail("the OpenMP runtime cannot map a stack of %zu bytes", built->bytes);
    getcontext(&built->context);
    built->context.uc_stack.ss_sp = built->mapping;
    built->context.uc_stack.ss_size = built->bytes;
    makecontext(&built->context, serve_guests, 0);
    return built;
}

/* Runs a guest until it waits or ends. */
static void visit(house *house, room *room) {
    member *host = running_member;
    running_member = room->guest;
    house->running = room;
    swapcontext(&house->host, &room->context);
    house->running = NULL;
    running_member = host;
    if (room->guest) {
        room->next = NULL;
        *house->last = room;
        house->last = &room->next;
    } else {
        room->next = house->vacant;
        house->vacant = room;
    }
}

static bool is_held(const member *guest) {
    /* At a barrier it may have taken a task, without which the barrier will not open. */
    return guest->task == &guest->implicit && !team_barrier_is_open(guest);
}

/* Returns false if each guest is held at a barrier, or there is none. */
static bool resume_a_guest(house *house) {
    room **link = &house->waiting;
    while (*link && is_held((*link)->guest))
        link = &(*link)->next;
    room *ready = *link;
    if (!ready)
        return false;
    if (!(*link = ready->next))
        house->last = link;
    visit(house, ready);
    return true;
}

/* A region may begin with a barrier, and then the first thread there would take all the work. So it
 * leaves the others their shares, unless they are late. */
static bool may_take_a_guest(team *team, const patience *patience) {
    return crew_count_open(team) &&
           ((1 + guests_started) * crew_count_expected(team) < team->setting.size ||
            patience->yielded_ns - patience->began_ns > LATE_NS);
}

static bool take_a_guest(team *team) {
    int number = crew_claim_open(team);
    if (number == NOBODY)
        return false;
    if (!own_house) {
        own_house = allocate(1, sizeof *own_house);
        own_house->last = &own_house->waiting;
    }
    room *room = own_house->vacant ? own_house->vacant : build_room();
    own_house->vacant = room->next;
    room->guest = team->members[number];
    own_house->team = team;
    guests_started++;
    visit(own_house, room);
    return true;
}

bool turns_give_way(team *team, const patience *patience) {
    house *house = own_house;
    if (house && house->running) {
        swapcontext(&house->running->context, &house->host);
        return true;
    }
    return (may_take_a_guest(team, patience) && take_a_guest(team)) ||
           (house && resume_a_guest(house));
}

int turns_finish_guests(team *team) {
    /* A region nested in a member ends without a look at the guests of the one around it. */
    if (own_house->team != team)
        return 0;
    /* The host has passed every barrier, so none holds a guest. */
    while (resume_a_guest(own_house)) {
    }
    int count = guests_started;
    guests_started = 0;
    return count;
}

void turns_free_stacks(void) {
    /* A thread that is made to exit inside a guest is still using that stack. */
    if (!own_house || guests_started)
        return;
    for (room *each; (each = own_house->vacant);) {
        own_house->vacant = each->next;
        munmap(each->mapping, each->bytes);
        free(each);
    }
    free(own_house);
    own_house = NULL;
}
