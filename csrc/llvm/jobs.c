/* Jobs wait in a queue of our own, which two kinds of thread empty. Helpers are tasks on the pool,
 * one fewer than its threads. The deputy is a new thread that works in place of one that waits. So
 * a waiter stays free to take Ctrl-C, and does not depend on a pool that may be busy or blocked. */
#include "llvm/jobs.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "platform/platform.h"
#include "weave.h"

#define WAIT_NS 20000000
#define SECOND_NS 1000000000
#ifdef __APPLE__ /* whose condition variables know no other */
#define WAIT_CLOCK CLOCK_REALTIME
#else
#define WAIT_CLOCK CLOCK_MONOTONIC
#endif

struct job {
    job *next;
    enum { QUEUED, RUNNING, ABANDONED, DONE } state;
    size_t size; /* of the source, which stands for its cost */
    backend_request request;
    backend_answer answer;
    char strings[];
};

/* Guards the rest, and every job's `next` and `state`. Its holder never needs the GIL. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static job *queue; /* the largest first, so that the threads end together */
static int running, helpers, forkers;
static bool has_deputy;

static void destroy(job *done) {
    free(done->answer.bytes);
    free(done);
}

/* ---- Working ---- */

static bool has_work(void) {
    return queue && !forkers;
}

/* Is called, and returns, with the lock. */
static void run_next(void) {
    job *next = queue;
    queue = next->next;
    next->state = RUNNING;
    running++;
    pthread_mutex_unlock(&lock);
    next->answer = backend_ask(&next->request);
    pthread_mutex_lock(&lock);
    running--;
    if (next->state == ABANDONED)
        destroy(next);
    else
        next->state = DONE;
    pthread_cond_broadcast(&changed);
}

/* It owns nothing, so a scope that cancels it or a fork that leaves it behind does no harm. */
static int compile_kernels(void *unused) {
    (void)unused;
    int most = weave_get_num_threads() - 1;
    pthread_mutex_lock(&lock);
    if (helpers < most) {
        helpers++;
        while (has_work())
            run_next();
        helpers--;
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

static void *deputise(void *unused) {
    pthread_mutex_lock(&lock);
    while (has_work())
        run_next();
    has_deputy = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

/* ---- One job ---- */

static const char *append(char **end, const char *string) {
    char *start = *end;
    *end = stpcpy(start, string) + 1;
    return start;
}

job *job_start(const backend_request *request) {
    size_t size = strlen(request->source);
    size_t others = strlen(request->library) + strlen(request->triple) + strlen(request->cpu) +
                    strlen(request->features);
    job *made = calloc(1, sizeof *made + size + others + 5);
    if (!made)
        return NULL;
    char *end = made->strings;
    made->size = size;
    made->request.library = append(&end, request->library);
    made->request.triple = append(&end, request->triple);
    made->request.source = append(&end, request->source);
    made->request.cpu = append(&end, request->cpu);
    made->request.features = append(&end, request->features);
    made->request.level = request->level;

    int most = weave_get_num_threads() - 1;
    pthread_mutex_lock(&lock);
    job **link = &queue;
    while (*link && (*link)->size >= size)
        link = &(*link)->next;
    made->next = *link;
    *link = made;
    bool needs_helper = helpers < most;
    pthread_mutex_unlock(&lock);
    if (needs_helper)
        weave_release(weave_spawn(compile_kernels, NULL));
    return made;
}

const backend_answer *job_wait(job *awaited) {
    struct timespec deadline;
    clock_gettime(WAIT_CLOCK, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + WAIT_NS) / SECOND_NS;
    deadline.tv_nsec = (deadline.tv_nsec + WAIT_NS) % SECOND_NS;
    pthread_mutex_lock(&lock);
    while (awaited->state != DONE) {
        if (has_work() && !has_deputy) {
            has_deputy = weave_private_thread_start(deputise, NULL, 0) == 0;
            if (!has_deputy) { /* The process may have no more threads. */
                run_next();
                break;
            }
        }
        if (pthread_cond_timedwait(&changed, &lock, &deadline) != 0)
            break;
    }
    bool is_done = awaited->state == DONE;
    pthread_mutex_unlock(&lock);
    return is_done ? &awaited->answer : NULL;
}

void job_release(job *unwanted) {
    pthread_mutex_lock(&lock);
    job **link = &queue;
    while (*link && *link != unwanted)
        link = &(*link)->next;
    if (*link)
        *link = unwanted->next;
    if (unwanted->state == RUNNING)
        unwanted->state = ABANDONED;
    else
        destroy(unwanted);
    pthread_mutex_unlock(&lock);
}

/* ---- Fork and exit ---- */

static void wait_until_idle(void) {
    while (running)
        pthread_cond_wait(&changed, &lock);
}

void jobs_end(void) {
    pthread_mutex_lock(&lock);
    queue = NULL;
    wait_until_idle();
    pthread_mutex_unlock(&lock);
}

/* A child must not inherit LLVM's locks held. It does the queued jobs itself, if it wants them. */
static void before_fork(void) {
    pthread_mutex_lock(&lock);
    forkers++;
    wait_until_idle();
}

static void in_parent(void) {
    forkers--;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void initialise_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, WAIT_CLOCK);
#endif
    pthread_cond_init(&changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

static void in_child(void) {
    helpers = forkers = 0;
    has_deputy = false;
    initialise_condition();
    pthread_mutex_init(&lock, NULL); /* On macOS it would still count the parent's waiters. */
}

int jobs_initialise(void) {
    initialise_condition();
    return pthread_atfork(before_fork, in_parent, in_child);
}
