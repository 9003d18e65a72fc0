/* Thread counts and caps, and what work inherits from its caller. */
#include <fenv.h>
#include <float.h>
#include <sched.h>
#include <signal.h>

#include "harness.h"
#include "scheduler/config.h"

/* ---- The default count ---- */

typedef struct variables {
    const char *weavepy, *openmp;
    int threads; /* 0: the number of cores */
    int warnings;
} variables;

static const variables *setting;

static void check_setting(void) {
    if (setting->weavepy)
        setenv("WEAVEPY_NUM_THREADS", setting->weavepy, true);
    if (setting->openmp)
        setenv("OMP_NUM_THREADS", setting->openmp, true);
    count_warnings();
    CHECK_EQUAL(weave_get_num_threads(), setting->threads ?: weave_private_cores());
    CHECK_EQUAL(!!strstr(weave_private_threads_reason(), "NUM_THREADS"), setting->threads > 0);
    check_each_index_once(0, 4, ONE_BY_ONE);
    CHECK_EQUAL(get(&warnings), setting->warnings);
}

TEST_ONCE(the_variables_set_the_count_and_a_bad_one_warns_once) {
    static const variables settings[] = {
        {NULL, NULL, 0, 0},  {NULL, "4,2", 4, 0}, {NULL, " 2 ", 2, 0},
        {NULL, "", 0, 0},    {NULL, "0", 0, 1},   {NULL, "-3", 0, 1},
        {NULL, "two", 0, 1}, {NULL, "3x", 0, 1},  {NULL, "2.5", 0, 1},
        {"5", "3", 5, 0},    {"%n%s", "3", 3, 1}, {"99999999999999999999", NULL, 1024, 1},
    };
    for (setting = settings; setting < settings + LENGTH(settings); setting++)
        in_child(check_setting);
}

static void pin_this_thread(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_EQUAL(sched_setaffinity(0, sizeof one, &one), 0);
}

TEST_ON_LINUX(a_narrow_affinity_lowers_the_count) {
    pin_this_thread();
    CHECK_EQUAL(weave_get_num_threads(), 1);
    CHECK(strstr(weave_private_threads_reason(), "1 CPU in the affinity mask"));
}

/* ---- Changing it ---- */

typedef struct crowd {
    int most;
    counter inside;
} crowd;

static int check_crowd(int64_t start, int64_t stop, void *context) {
    crowd *loop = context;
    CHECK_EQUAL(weave_get_num_threads(), loop->most);
    CHECK(add(&loop->inside, 1) <= loop->most);
    sleep_us(100);
    add(&loop->inside, -1);
    return 0;
}

static int nest_crowd(int64_t start, int64_t stop, void *loop) {
    return weave_for(0, 4, check_crowd, loop, ONE_BY_ONE);
}

static int check_exactly(void *count) {
    check_threads_meet(*(int *)count);
    return weave_for(0, 8, nest_crowd, &(crowd){.most = *(int *)count}, ONE_BY_ONE);
}

TEST(a_new_count_holds_from_the_next_loop) {
    static const int counts[] = {5, 1, 2, 7, 3};
    for (int i = 0; i < LENGTH(counts); i++) {
        CHECK_EQUAL(weave_set_num_threads(counts[i]), WEAVE_OK);
        CHECK_EQUAL(check_exactly(&(int){counts[i]}), WEAVE_OK);
    }
    CHECK_EQUAL(weave_set_num_threads(0), WEAVE_INVALID);
    CHECK_EQUAL(weave_set_num_threads(WEAVE_MAX_THREADS + 1), WEAVE_INVALID);
    CHECK_EQUAL(weave_set_thread_cap(-1), WEAVE_INVALID);
    CHECK_EQUAL(weave_get_num_threads(), 3);
}

static void work_and_resize(int thread) {
    uint64_t seed = (uint64_t)thread;
    FOR_ROUNDS (100) {
        weave_set_num_threads((int)draw(&seed, threads + 2) + 1);
        check_each_index_once(0, 100, ONE_BY_ONE);
        CHECK_EQUAL(fibonacci(9), 34);
    }
}

TEST(the_count_may_change_while_work_runs) {
    on_threads(4, work_and_resize);
}

static meeting all_capped = {.expected = 3};

static void work_under_a_cap(int thread) {
    int cap = thread + 1, allowed = cap < threads ? cap : threads;
    CHECK_EQUAL(weave_set_thread_cap(cap), 0);
    meet(&all_capped);
    CHECK_EQUAL(weave_for(0, 8, nest_crowd, &(crowd){.most = allowed}, ONE_BY_ONE), WEAVE_OK);
    CHECK_EQUAL(weave_set_thread_cap(0), cap);
    CHECK_EQUAL(weave_get_num_threads(), threads);
}

TEST(each_thread_has_its_own_cap_which_nested_loops_obey) {
    on_threads(3, work_under_a_cap);
    check_threads_meet(threads);
}

TEST(a_task_keeps_the_cap_that_it_was_spawned_under) {
    int cap = threads / 2 + 1;
    weave_task *gate = weave_event();
    weave_set_thread_cap(cap);
    CHECK_EQUAL(check_exactly(&cap), WEAVE_OK);
    weave_task *task = weave_spawn_after(check_exactly, &cap, &gate, 1);
    weave_set_thread_cap(0);
    weave_event_set(gate, WEAVE_OK);
    CHECK_EQUAL(weave_wait(task, INT64_MAX), WEAVE_OK);
    weave_release(task);
    weave_release(gate);
}

/* ---- Floating-point modes ---- */

#if defined(__x86_64__)
#define FLUSH_TO_ZERO 0x8000
#elif defined(__aarch64__)
#define FLUSH_TO_ZERO 0x1000000
#endif

typedef struct float_mode {
    bool flush, upward;
    meeting all;
} float_mode;

static void switch_to(const float_mode *mode) {
    weave_set_float_mode((weave_float_mode() & ~FLUSH_TO_ZERO) | (mode->flush ? FLUSH_TO_ZERO : 0));
    fesetround(mode->upward ? FE_UPWARD : FE_TONEAREST);
}

static int check_mode(void *context) {
    const float_mode *mode = context;
    volatile float tiny = FLT_MIN, one = 1;
    CHECK_EQUAL(tiny / 2 == 0, mode->flush);
    CHECK_EQUAL(one + tiny > one, mode->upward);
    return 0;
}

static int check_mode_in_chunk(int64_t start, int64_t stop, void *mode) {
    return meet(&((float_mode *)mode)->all) | check_mode(mode);
}

TEST(chunks_and_tasks_follow_their_callers_floating_point_mode) {
    for (int round = 1; round < 6; round++) {
        float_mode mode = {round & 1, round & 2, {.expected = threads}}, other = {0};
        switch_to(&mode);
        CHECK_EQUAL(weave_for(0, threads, check_mode_in_chunk, &mode, ONE_BY_ONE), WEAVE_OK);
        weave_task *on_worker = weave_spawn(check_mode, &mode);
        weave_task *joined = weave_spawn(check_mode, &mode);
        check_mode(&mode);
        switch_to(&other);
        CHECK_EQUAL(weave_join(joined), WEAVE_OK);
        CHECK_EQUAL(weave_wait(on_worker, INT64_MAX), WEAVE_OK);
        weave_release(on_worker);
        check_mode(&other);
    }
}

static int spawn_in_another_mode(void *context) {
    float_mode own = {.flush = true}, later = {.upward = true};
    switch_to(&own);
    weave_task *task = weave_spawn(check_mode, &own);
    switch_to(&later);
    return weave_join(task) | check_mode(&later);
}

TEST(a_task_that_is_run_by_its_spawner_has_the_mode_of_the_spawn) {
    FOR_ROUNDS (50)
        CHECK_EQUAL(weave_join(weave_spawn(spawn_in_another_mode, NULL)), WEAVE_OK);
    check_mode(&(float_mode){0});
}

/* ---- The workers themselves ---- */

static cpu_set_t process_cpus;

static int check_worker(int64_t start, int64_t stop, void *all) {
    meet(all);
    cpu_set_t cpus;
    sigset_t blocked;
    CHECK_EQUAL(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    CHECK(CPU_EQUAL(&cpus, &process_cpus));
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigismember(&blocked, SIGUSR1) && !sigismember(&blocked, SIGTERM));
    return 0;
}

/* Any program that a body starts inherits both. */
TEST(workers_have_the_affinity_and_the_signal_mask_of_the_program) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    CHECK_EQUAL(sched_getaffinity(0, sizeof process_cpus, &process_cpus), 0);
    FOR_ROUNDS (cores < threads ? 2 : 40)
        CHECK_EQUAL(
            weave_for(0, threads, check_worker, &(meeting){.expected = threads}, ONE_BY_ONE),
            WEAVE_OK);
}

static int just_meet(int64_t start, int64_t stop, void *all) {
    meet(all);
    return 0;
}

static void *start_a_worker_while_pinned(void *unused) {
    pin_this_thread();
    CHECK_EQUAL(weave_for(0, 2, just_meet, &(meeting){.expected = 2}, ONE_BY_ONE), WEAVE_OK);
    return NULL;
}

static int fail_if_pinned(int64_t start, int64_t stop, void *all) {
    meet(all);
    cpu_set_t cpus;
    CHECK_EQUAL(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    return !CPU_EQUAL(&cpus, &process_cpus);
}

static bool nobody_is_pinned(void) {
    return weave_for(0, 2, fail_if_pinned, &(meeting){.expected = 2}, ONE_BY_ONE) == WEAVE_OK;
}

static void run_on_a_new_thread(void *(*function)(void *)) {
    pthread_t thread;
    CHECK_EQUAL(start_test_thread(&thread, NULL, function, NULL), 0);
    pthread_join(thread, NULL);
}

TEST_ON_LINUX(a_worker_is_not_pinned_with_the_thread_that_starts_it) {
    CHECK_EQUAL(sched_getaffinity(0, sizeof process_cpus, &process_cpus), 0);
    use_pool(2, 2, ADAPTIVE_SPIN);
    run_on_a_new_thread(start_a_worker_while_pinned);
    CHECK(nobody_is_pinned());
}

TEST_ON_LINUX(a_worker_is_pinned_only_for_as_long_as_the_main_thread) {
    CHECK_EQUAL(sched_getaffinity(0, sizeof process_cpus, &process_cpus), 0);
    use_pool(2, 2, 0);
    start_a_worker_while_pinned(NULL);
    CHECK_EQUAL(sched_setaffinity(0, sizeof process_cpus, &process_cpus), 0);
    AWAIT(nobody_is_pinned()); /* once it has slept */
}

static void *count_cpus_while_pinned(void *unused) {
    pin_this_thread();
    CHECK_EQUAL(weave_os_affinity(), CPU_COUNT(&process_cpus));
    return NULL;
}

TEST_ON_LINUX(a_pinned_thread_counts_all_the_cpus_of_the_process) {
    CHECK_EQUAL(sched_getaffinity(0, sizeof process_cpus, &process_cpus), 0);
    run_on_a_new_thread(count_cpus_while_pinned);
}

static int never_return(int64_t start, int64_t stop, void *all) {
    meet(all);
    AWAIT(false);
    return 0;
}

static int loop_for_ever(void *all) {
    return weave_for(0, threads, never_return, all, ONE_BY_ONE);
}

static void exit_during_a_loop(void) {
    static meeting all = {.expected = 4};
    use_pool(4, 4, ADAPTIVE_SPIN);
    weave_release(weave_spawn(loop_for_ever, &all));
    AWAIT(get(&all.arrived) == 4);
    exit(EXIT_SUCCESS);
}

TEST_ONCE(a_process_can_exit_while_its_workers_are_busy) {
    in_child(exit_during_a_loop);
}
