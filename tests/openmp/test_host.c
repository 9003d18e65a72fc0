/* Target and teams regions, allocators, detached tasks and the scope construct. */
#include "rig.h"

/* Without a device, clang leaves the runtime out of target constructs. */
#ifndef __clang__
TEST(a_target_region_is_a_new_initial_task_with_its_own_firstprivate_data) {
#pragma omp parallel num_threads(2)
    {
        _Alignas(256) int own[3] = {1, 2, 3};
        int seen[5];
#pragma omp target firstprivate(own) map(from : seen)
        {
            seen[0] = omp_get_level() + omp_get_thread_num() + omp_in_parallel();
            seen[1] = own[2]++;
            seen[2] = (int)((volatile uintptr_t){(uintptr_t)own} % 256);
#pragma omp parallel num_threads(3)
#pragma omp master
            seen[3] = omp_get_num_threads();
            seen[4] = omp_is_initial_device();
        }
        CHECK(memcmp(seen, (int[]){0, 3, 0, 3, 1}, sizeof seen) == 0);
        CHECK_EQUAL(own[2], 3);
        CHECK_EQUAL(omp_get_num_threads(), 2);
    }
}

TEST(target_tasks_keep_their_dependences) {
    int first = 0, second = 0;
#pragma omp parallel
#pragma omp single
    {
#pragma omp target nowait depend(out : first) map(first)
        first = 4;
#pragma omp target update to(first) nowait depend(in : first) depend(out : second)
#pragma omp task depend(inout : second)
        second = first + 1;
    }
    CHECK_EQUAL(second, 5);
}
#endif

TEST_ONCE(each_team_of_a_league_has_its_number_and_its_thread_limit) {
    set_variable("OMP_NUM_TEAMS", "2");
    int members[4] = {0};
#pragma omp teams num_teams(4) thread_limit(3)
#pragma omp parallel num_threads(8)
#pragma omp atomic
    members[omp_get_team_num()] += omp_get_num_teams();
#pragma omp target teams map(members)
    members[omp_get_team_num()]++;
    CHECK(memcmp(members, (int[]){13, 13, 12, 12}, sizeof members) == 0);
    CHECK_EQUAL(omp_get_num_teams(), 1);
    CHECK(omp_get_thread_limit() > 3);
}

TEST_ONCE(rectangles_are_copied_on_the_host_and_nowhere_else) {
    int from[3][4], to[2][3] = {0};
    for (int i = 0; i < 12; i++)
        from[i / 4][i % 4] = i;
    for (int device = 0; device < 2; device++)
        CHECK_EQUAL(!omp_target_memcpy_rect(to, from, sizeof(int), 2, (size_t[]){2, 2},
                                            (size_t[]){0, 1}, (size_t[]){1, 2}, (size_t[]){2, 3},
                                            (size_t[]){3, 4}, device, 0),
                    device == 0);
    CHECK(memcmp(to, (int[]){0, 6, 7, 0, 10, 11}, sizeof to) == 0);
    CHECK(!omp_target_alloc(8, 1));
}

static omp_allocator_handle_t pool(omp_uintptr_t fallback, omp_allocator_handle_t next) {
    omp_alloctrait_t traits[] = {{omp_atk_alignment, 512},
                                 {omp_atk_pool_size, 1000},
                                 {omp_atk_fallback, fallback},
                                 {omp_atk_fb_data, next}};
    return omp_init_allocator(omp_default_mem_space, LENGTH(traits), traits);
}

TEST_ONCE(an_allocator_keeps_its_alignment_its_pool_and_its_fallback) {
    omp_allocator_handle_t last = pool(omp_atv_null_fb, 0),
                           first = pool(omp_atv_allocator_fb, last);
    char *one = omp_calloc(600, 1, first), *two = omp_alloc(600, first);
    CHECK(one && two && (uintptr_t)one % 512 == 0 && (uintptr_t)two % 512 == 0 && !one[599]);
    CHECK(!omp_alloc(600, first));
    two[599] = 7;
    two = omp_realloc(two, 900, omp_null_allocator, omp_null_allocator);
    CHECK_EQUAL(two[599], 7);
    omp_free(one, omp_null_allocator);
    CHECK((one = omp_alloc(1000, first)));
    omp_free(one, first);
    omp_free(two, last);
    omp_destroy_allocator(first);
    omp_destroy_allocator(last);

    volatile size_t huge = SIZE_MAX / 2;
    CHECK(!omp_calloc(huge, 4, omp_default_mem_alloc));
    CHECK(!pool(omp_atv_allocator_fb, 0));
    CHECK(!omp_init_allocator(omp_default_mem_space, 1, &(omp_alloctrait_t){omp_atk_alignment, 3}));
}

TEST(members_inherit_the_default_allocator) {
    omp_allocator_handle_t aligned = pool(omp_atv_default_mem_fb, 0);
    omp_set_default_allocator(aligned);
    for (int round = 0; round < 2; round++) {
        int own = 0;
#pragma omp parallel private(own) allocate(own)
        {
            CHECK_EQUAL((volatile uintptr_t){(uintptr_t)&own} % 512, 0);
            CHECK_EQUAL(omp_get_default_allocator(), aligned);
            omp_set_default_allocator(omp_low_lat_mem_alloc);
        }
    }
    omp_destroy_allocator(aligned);
}

/* More successors than a creator would queue, and it fulfils the event only after making them. */
static void make_tasks_after_a_detached_one(void) {
    omp_event_handle_t event = 0;
    int gate = 0;
    counter ran = 0;
#pragma omp task detach(event) depend(out : gate) shared(ran)
    add(&ran, 1);
    for (int i = 0; i < 2500; i++)
#pragma omp task depend(in : gate) shared(gate, ran)
        add(&ran, gate);
    gate = 1;
    omp_fulfill_event(event);
#pragma omp taskwait
    CHECK_EQUAL(get(&ran), 2501);
}

TEST(successors_of_a_detached_task_wait_for_its_event) {
    make_tasks_after_a_detached_one();
#pragma omp parallel num_threads(2)
    make_tasks_after_a_detached_one();
}

static _Atomic omp_event_handle_t passed_event;
static int written_before_fulfilling;

static void detach_or_fulfil(int role) {
    for (int round = 1; round <= 40; round++) {
        omp_event_handle_t event = 0;
        if (role) {
            AWAIT((event = atomic_exchange(&passed_event, 0)));
            written_before_fulfilling = round;
            omp_fulfill_event(event);
            continue;
        }
#pragma omp parallel num_threads(1 + round % 3)
#pragma omp single nowait
#pragma omp task detach(event) if (round % 2)
        passed_event = event;
        CHECK_EQUAL(written_before_fulfilling, round);
    }
}

TEST(a_region_waits_for_an_event_that_another_thread_fulfils) {
    on_threads(2, detach_or_fulfil);
}

TEST_ONCE(a_cancelled_task_does_not_wait_for_its_event) {
    set_variable("OMP_CANCELLATION", "true");
    omp_event_handle_t event = 0;
    counter ran = 0;
#pragma omp parallel num_threads(1)
#pragma omp taskgroup
    {
#pragma omp task if (0)
        {
#pragma omp cancel taskgroup
        }
#pragma omp task detach(event)
        add(&ran, 1);
    }
    CHECK_EQUAL(get(&ran), 0);
    omp_fulfill_event(event);
}

#ifndef __clang__
void GOMP_taskwait_depend_nowait(void **depend);
int omp_in_explicit_task(void);

/* gcc 13 passes omp_all_memory as a write to the null address. */
TEST(a_dependence_on_all_memory_parts_earlier_tasks_from_later) {
    counter cells[40] = {0}, earlier = 0;
#pragma omp parallel
#pragma omp single
    {
        CHECK(!omp_in_explicit_task());
        for (int i = 0; i < 20; i++)
#pragma omp task depend(out : cells[i])
            add(&earlier, omp_in_explicit_task());
        GOMP_taskwait_depend_nowait((void *[]){(void *)1, (void *)1, NULL});
        for (int i = 20; i < 40; i++)
#pragma omp task depend(in : cells[i])
            add(&cells[i], get(&earlier));
    }
    check_all(cells + 20, 20, 20);
}

TEST(a_scope_keeps_its_reduction_across_the_loops_inside_it) {
    int total = 0;
#pragma omp parallel
#pragma omp scope reduction(task, + : total)
    for (int loop = 0; loop < 3; loop++)
#pragma omp for schedule(dynamic)
        for (int i = 0; i < 10; i++)
#pragma omp task in_reduction(+ : total)
            total += i;
    CHECK_EQUAL(total, 135);
}
#endif
