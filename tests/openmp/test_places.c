/* Places, binding and the affinity format. A place may be listed twice, so one CPU is enough. */
#include <sched.h>

#include "rig.h"

static cpu_set_t own_cpus(void) {
    cpu_set_t cpus;
    CHECK_EQUAL(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    return cpus;
}

static int count_own_cpus(void) {
    cpu_set_t cpus = own_cpus();
    return CPU_COUNT(&cpus);
}

/* Each %d in `format` is one usable CPU. */
static int set_places(const char *name, const char *format) {
    char text[200];
    int cpu = sched_getcpu();
    snprintf(text, sizeof text, format, cpu, cpu, cpu);
    set_variable(name, text);
    return cpu;
}

static void check_place(const int *places, int partition) {
    CHECK_EQUAL(omp_get_place_num(), places[omp_get_thread_num()]);
    CHECK_EQUAL(omp_get_partition_num_places(), partition);
}

TEST_ONCE(each_policy_gives_the_places_that_the_specification_does) {
    set_places("OMP_PLACES", "{%d}:8:0");
    set_variable("OMP_PROC_BIND", "spread, close");
    CHECK_EQUAL(omp_get_num_places(), 8);
    CHECK_EQUAL(omp_get_proc_bind(), omp_proc_bind_spread);
#pragma omp parallel num_threads(2)
    {
        check_place((int[]){0, 4}, 4);
        int base = omp_get_place_num(), numbers[4];
        omp_get_partition_place_nums(numbers);
        CHECK_EQUAL(numbers[3], base + 3);
        CHECK_EQUAL(omp_get_proc_bind(), omp_proc_bind_close);
#pragma omp parallel num_threads(6)
        check_place((int[]){base, base, base + 1, base + 1, base + 2, base + 3}, 4);
#pragma omp parallel for schedule(dynamic) num_threads(2) proc_bind(master)
        for (int i = 0; i < 50; i++)
            check_place((int[]){base, base}, 4);
    }
#pragma omp parallel num_threads(3) proc_bind(close)
    {
        int base = omp_get_place_num();
#pragma omp parallel num_threads(2) proc_bind(spread)
        check_place((int[]){base, 4}, 4);
    }
}

TEST_ONCE(a_clause_from_gcc_is_handed_down_beyond_the_listed_levels) {
    set_places("OMP_PLACES", "{%d}:4:0");
    set_variable("OMP_PROC_BIND", "close,master");
    /* Through a pointer, or clang would assume that each call gives the same. */
    omp_proc_bind_t (*volatile policy)(void) = omp_get_proc_bind;
#pragma omp parallel num_threads(1) proc_bind(spread)
    {
        CHECK_EQUAL(policy(), omp_proc_bind_master);
#pragma omp parallel num_threads(1) proc_bind(spread)
#pragma omp parallel num_threads(2)
        {
            CHECK_EQUAL(policy(), BY_CLANG ? omp_proc_bind_master : omp_proc_bind_spread);
            check_place((int[]){0, BY_CLANG ? 0 : 2}, BY_CLANG ? 4 : 2);
        }
    }
    CHECK_EQUAL(policy(), omp_proc_bind_close);
}

TEST_ONCE(threads_are_bound_to_their_places) {
    int processors = count_own_cpus();
    set_variable("OMP_PROC_BIND", "true");
    CHECK_EQUAL(omp_get_num_places(), processors);
    int before = omp_get_num_procs();
#pragma omp parallel num_threads(3)
    {
        int cpu;
        omp_get_place_proc_ids(omp_get_place_num(), &cpu);
        CHECK_EQUAL(count_own_cpus(), 1);
        CHECK_EQUAL(sched_getcpu(), cpu);
    }
    CHECK_EQUAL(omp_get_num_procs(), before);
}

TEST_ONCE(a_false_policy_outranks_places_and_clauses) {
    int processors = count_own_cpus();
    set_variable("OMP_PLACES", "cores");
    set_variable("OMP_PROC_BIND", "false");
#pragma omp parallel num_threads(2) proc_bind(spread)
    CHECK(omp_get_place_num() == -1 && count_own_cpus() == processors);
}

static const struct {
    const char *name, *format;
    int places;
} *example, examples[] = {
                {"OMP_PLACES", " { %d : 1 } , %d:2:0 ", 3},
                {"OMP_PLACES", "{%d,1023,!1023},{1023},!{1023}", 1},
                {"OMP_PLACES", "Threads(1)", 1},
                {"OMP_PLACES", "sockets(1)", 1},
                {"OMP_PLACES", "ll_caches (1)", 1},
                {"OMP_PLACES", "numa_domains(1)", 1},
                {"GOMP_CPU_AFFINITY", "%d %d-%d:2", 2},
            };

static void check_example(void) {
    set_places(example->name, example->format);
    CHECK_EQUAL(omp_get_num_places(), example->places);
    CHECK(omp_get_place_num_procs(0) > 0 && omp_get_place_num_procs(example->places) == 0);
}

TEST_ONCE(places_can_be_written_in_each_way) {
    for (example = examples; example < examples + LENGTH(examples); example++)
        in_child(check_example);
}

TEST_ONCE(the_number_of_processors_follows_the_affinity_mask) {
    cpu_set_t all = own_cpus(), one = {0};
    int before = omp_get_num_procs();
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    CHECK_EQUAL(omp_get_num_procs(), 1);
    sched_setaffinity(0, sizeof all, &all);
    CHECK_EQUAL(omp_get_num_procs(), before);
}

TEST_ONCE(the_affinity_format_pads_and_is_cut_to_the_buffer) {
    omp_set_affinity_format("%0.3n|%.3{num_threads}|%3L|%0.3a|%%s|%{what}|%");
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num()) {
        char text[64];
        const char *expected = "001|  2|1  |000|%s|undefined|undefined";
        CHECK_EQUAL(omp_capture_affinity(text, sizeof text, NULL), strlen(expected));
        CHECK_EQUAL(strcmp(text, expected), 0);
        CHECK_EQUAL(omp_capture_affinity(text, 3, "%n%n%n%n"), 4);
        CHECK_EQUAL(strcmp(text, "11"), 0);
    }
}

static const char *kmp_affinity;

static void check_kmp_affinity(void) {
    set_places("KMP_AFFINITY", kmp_affinity);
    CHECK(omp_get_num_places() > 0 && omp_get_proc_bind() != omp_proc_bind_false);
}

TEST_ONCE(kmp_affinity_can_be_written_as_llvm_allows) {
    static const char *const values[] = {"gran=package, Scatter", "granularity=tile,balanced",
                                         "granularity=fine,noduplicates,compact,1,0",
                                         "proclist=[{%d,1023},%d],explicit"};
    for (size_t i = 0; i < LENGTH(values); i++) {
        kmp_affinity = values[i];
        in_child(check_kmp_affinity);
    }
}

TEST_ONCE(an_offset_in_kmp_affinity_moves_the_first_place) {
    set_variable("KMP_AFFINITY", "granularity=fine,compact,0,1");
    cpu_set_t allowed = own_cpus();
    int lowest = 0, last;
    while (!CPU_ISSET(lowest, &allowed))
        lowest++;
    omp_get_place_proc_ids(omp_get_num_places() - 1, &last);
    CHECK_EQUAL(last, lowest);
}
