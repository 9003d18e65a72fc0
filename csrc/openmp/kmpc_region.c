/* LLVM's entries for parallel and teams regions. */
#include <stdarg.h>

#include "openmp/kmpc.h"
#include "openmp/league.h"
#include "openmp/region.h"

/* The outlined function takes each variable that it captures as an argument of one word. */
typedef void (*microtask)(int32_t *global_number, int32_t *number, ...);

#define MOST_ARGUMENTS 1024

typedef struct call {
    microtask function;
    int count; /* padded */
    void **arguments;
} call;

/* Clauses that are given before the construct that they belong to. */
typedef struct clauses {
    unsigned threads, teams, thread_limit;
    bind_policy binding;
} clauses;

static _Thread_local clauses pushed __attribute__((tls_model("initial-exec")));

static clauses take_clauses(void) {
    clauses taken = pushed;
    pushed = (clauses){0};
    return taken;
}

/* C cannot make a call of any length, but a function ignores arguments beyond its own. */
static int padded(int count) {
    if (count > MOST_ARGUMENTS)
        fail("an OpenMP region uses %d outside variables, and the limit is %d", count,
             MOST_ARGUMENTS);
    return count <= 4 ? 4 : count <= 16 ? 16 : count <= 64 ? 64 : MOST_ARGUMENTS;
}

#define WORDS_4(at) words[at], words[at + 1], words[at + 2], words[at + 3]
#define WORDS_16(at) WORDS_4(at), WORDS_4(at + 4), WORDS_4(at + 8), WORDS_4(at + 12)
#define WORDS_64(at) WORDS_16(at), WORDS_16(at + 16), WORDS_16(at + 32), WORDS_16(at + 48)
#define WORDS_256(at) WORDS_64(at), WORDS_64(at + 64), WORDS_64(at + 128), WORDS_64(at + 192)

static __attribute__((noinline)) void invoke_longest(const call *call, int32_t *global,
                                                     int32_t *number) {
    void **words = call->arguments;
    call->function(global, number, WORDS_256(0), WORDS_256(256), WORDS_256(512), WORDS_256(768));
}

static void invoke(void *data) {
    const call *call = data;
    void **words = call->arguments;
    int32_t global = kmpc_global_number(), number = running_member->number;
    if (call->count == 4)
        call->function(&global, &number, WORDS_4(0));
    else if (call->count == 16)
        call->function(&global, &number, WORDS_16(0));
    else if (call->count == 64)
        call->function(&global, &number, WORDS_64(0));
    else
        invoke_longest(call, &global, &number);
}

static void run_parallel(call *call) {
    clauses given = take_clauses();
    region_start_as(call->function, region_prepare(given.threads, given.binding), invoke, call,
                    NULL);
    invoke(call);
    region_join();
}

static void run_teams(call *call) {
    clauses given = take_clauses();
    league_run_teams(invoke, call, given.teams, given.thread_limit);
}

static void run_with_arguments(void (*run)(call *), microtask function, int count, va_list list) {
    int length = padded(count);
    void *words[length];
    for (int i = 0; i < length; i++)
        words[i] = i < count ? va_arg(list, void *) : NULL;
    run(&(call){function, length, words});
}

#define FORK(name, run)                                                                            \
    ENTRY void name(const void *location, int32_t count, microtask function, ...) {                \
        (void)location;                                                                            \
        va_list list;                                                                              \
        va_start(list, function);                                                                  \
        run_with_arguments(run, function, count, list);                                            \
        va_end(list);                                                                              \
    }

FORK(__kmpc_fork_call, run_parallel)
FORK(__kmpc_fork_teams, run_teams)

ENTRY void __kmpc_fork_call_if(const void *location, int32_t count, microtask function,
                               int32_t condition, void *argument) {
    (void)location, (void)count;
    if (!condition)
        pushed.threads = 1;
    run_parallel(&(call){function, 4, (void *[4]){argument}});
}

/* With a false if clause, the compiler calls the body itself between these two. */
ENTRY void __kmpc_serialized_parallel(void) {
    region_start_as(__builtin_return_address(0), region_prepare(1, take_clauses().binding), NULL,
                    NULL, NULL);
}

ENTRY void __kmpc_end_serialized_parallel(void) {
    region_join();
}

ENTRY int32_t __kmpc_ok_to_fork(void) {
    return true;
}

/* ---- Clauses ---- */

static unsigned positive(int32_t value) {
    return value > 0 ? (unsigned)value : 0;
}

ENTRY void __kmpc_push_num_threads(CALLER, int32_t threads) {
    pushed.threads = positive(threads);
}

ENTRY void __kmpc_pop_num_threads(void) {}

ENTRY void __kmpc_push_proc_bind(CALLER, int policy) {
    pushed.binding =
        policy >= BIND_PRIMARY && policy <= BIND_SPREAD ? (bind_policy)policy : BIND_FALSE;
}

ENTRY void __kmpc_push_num_teams(CALLER, int32_t teams, int32_t thread_limit) {
    pushed.teams = positive(teams);
    pushed.thread_limit = positive(thread_limit);
}

ENTRY void __kmpc_push_num_teams_51(CALLER, int32_t fewest, int32_t most, int32_t thread_limit) {
    __kmpc_push_num_teams(location, global_number, fewest ? fewest : most, thread_limit);
}

/* The clause of a target construct, which the compiler has made a task of. */
ENTRY void __kmpc_set_thread_limit(CALLER, int32_t limit) {
    current_member()->task->controls.thread_limit = (uint16_t)smaller(positive(limit), UINT16_MAX);
}

/* ---- Queries ---- */

ENTRY int32_t __kmpc_in_parallel(void) {
    return current_member()->team->setting.active_level > 0;
}

ENTRY int32_t __kmpc_bound_thread_num(void) {
    return current_member()->number;
}

ENTRY int32_t __kmpc_bound_num_threads(void) {
    return current_member()->size;
}
