/* PROGRAM [WORD]: runs the tests whose names contain WORD. */
#include "harness.h"
#include "scheduler/config.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* Slow builds divide the rounds of stress tests by this. */
#ifndef SLOWNESS
#define SLOWNESS 1
#endif

#define STRESS_NS 500000000
#define MOST_TESTS 256
#define MOST_TEST_THREADS 128

typedef struct pool {
    int threads, cores;
    int64_t spin_ns;
} pool;

/* Spinning hides lost wake-ups, so half of these never spin. With fewer cores than threads, it is
 * the monitor that must bring the rest in. */
static const pool pools[] = {
    {1, 1, ADAPTIVE_SPIN},
    {2, 2, ADAPTIVE_SPIN},
    {2, 2, 0},
    {3, 3, 0},
    {8, 8, ADAPTIVE_SPIN},
    {8, 2, 0},
    {64, 64, 0},
    {64, 2, ADAPTIVE_SPIN},
};

typedef struct test {
    const char *name;
    void (*run)(void);
    bool on_each_pool;
} test;

static test tests[MOST_TESTS];
static int test_count;
static uint64_t began;

int threads, cores;

void add_test(const char *name, void (*run)(void), bool on_each_pool) {
    CHECK(test_count < MOST_TESTS);
    tests[test_count++] = (test){name, run, on_each_pool};
}

void check_equal(int64_t actual, int64_t expected, const char *text, const char *file, int line) {
    if (actual == expected)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, text, (long long)actual,
            (long long)expected);
    _exit(EXIT_FAILURE);
}

void use_pool(int thread_count, int core_count, int64_t spin_ns) {
    weave_private_pretend(cores = core_count, spin_ns);
    CHECK_EQUAL(weave_set_num_threads(threads = thread_count), WEAVE_OK);
}

int rounds(int usual) {
    return usual / SLOWNESS / (threads > 8 ? 8 : 1) + 1;
}

bool in_time(int round) {
    return round <= 4 || weave_private_now_ns() - began < STRESS_NS;
}

int64_t draw(uint64_t *seed, int64_t bound) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(*seed >> 24) % bound;
}

void sleep_us(long microseconds) {
    nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}

void work_ns(int64_t nanoseconds) {
    for (uint64_t end = weave_private_now_ns() + (uint64_t)nanoseconds;
         weave_private_now_ns() < end;) {
    }
}

typedef struct test_thread {
    pthread_t handle;
    void (*function)(int);
    int index;
} test_thread;

static void *run_test_thread(void *argument) {
    const test_thread *thread = argument;
    thread->function(thread->index);
    return NULL;
}

void on_threads(int count, void (*function)(int)) {
    test_thread started[MOST_TEST_THREADS];
    CHECK(count <= MOST_TEST_THREADS);
    for (int i = 0; i < count; i++) {
        started[i] = (test_thread){.function = function, .index = i};
        CHECK_EQUAL(start_test_thread(&started[i].handle, NULL, run_test_thread, &started[i]), 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(started[i].handle, NULL);
}

/* Returns 0 in the child, and the child's status, plus one, in the parent. */
static int fork_and_wait(void) {
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(TIME_LIMIT_SECONDS);
        return 0;
    }
    int status;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    return status + 1;
}

void in_child(void (*function)(void)) {
    int outcome = fork_and_wait();
    if (outcome == 0) {
        function();
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(outcome - 1, 0);
}

static bool passes(const test *chosen, const pool *on) {
    began = weave_private_now_ns();
    int outcome = fork_and_wait();
    if (outcome == 0) {
        if (on)
            use_pool(on->threads, on->cores, on->spin_ns);
        chosen->run();
#ifdef __SANITIZE_ADDRESS__
        if (getenv("CHECK_LEAKS"))
            __lsan_do_leak_check();
#endif
        _exit(EXIT_SUCCESS);
    }
    int status = outcome - 1;
    if (status != 0 || getenv("VERBOSE")) {
        const char *cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "FAILED";
        printf("%6.0f ms %s: %s", (double)(weave_private_now_ns() - began) / 1e6,
               status ? cause : "passed", chosen->name);
        if (on)
            printf(" (%d threads, %d cores%s)", on->threads, on->cores,
                   on->spin_ns ? "" : ", no spinning");
        putchar('\n');
    }
    return status == 0;
}

int main(int count, char **words) {
    unsetenv("WEAVEPY_NUM_THREADS");
    unsetenv("OMP_NUM_THREADS");
    int chosen = 0, failed = 0;
    for (const test *each = tests; each < tests + test_count; each++) {
        if (count > 1 && !strstr(each->name, words[1]))
            continue;
        bool passed = each->on_each_pool || passes(each, NULL);
        for (int i = 0; passed && each->on_each_pool && i < LENGTH(pools); i++)
            passed = passes(each, &pools[i]);
        chosen++;
        failed += !passed;
    }
    printf("%s: %d of %d tests passed\n", words[0], chosen - failed, chosen);
    return failed || !chosen ? EXIT_FAILURE : EXIT_SUCCESS;
}
