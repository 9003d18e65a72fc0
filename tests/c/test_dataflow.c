/* Dependencies between tasks and between loops, and scopes. */
#include "harness.h"
#include "scheduler/task.h"

/* ---- Dependencies ---- */

#define NODES 200
#define MOST_INPUTS 4

typedef struct node {
    int input_count;
    struct node *inputs[MOST_INPUTS];
    bool fails, doomed;
    int64_t value, expected; /* plain, so that ThreadSanitizer checks the edges */
} node;

static int evaluate(void *context) {
    node *self = context;
    self->value++;
    for (int i = 0; i < self->input_count; i++)
        self->value = (self->value + self->inputs[i]->value) % 1000003;
    return self->fails ? FAILURE : 0;
}

TEST(a_random_graph_runs_in_order_and_failures_reach_just_their_dependents) {
    uint64_t seed = 8;
    FOR_ROUNDS (40) {
        node nodes[NODES] = {0};
        weave_task *tasks[NODES];
        for (int n = 0; n < NODES; n++) {
            node *self = &nodes[n];
            weave_task *after[MOST_INPUTS];
            self->input_count = n ? (int)draw(&seed, MOST_INPUTS + 1) : 0;
            self->fails = draw(&seed, 100) == 0;
            self->expected = 1;
            for (int i = 0; i < self->input_count; i++) {
                int64_t chosen = draw(&seed, n);
                node *input = self->inputs[i] = &nodes[chosen];
                after[i] = tasks[chosen];
                self->doomed |= input->doomed || input->fails;
                self->expected = (self->expected + input->expected) % 1000003;
            }
            tasks[n] = weave_spawn_after(evaluate, self, after, (size_t)self->input_count);
        }
        for (int n = NODES - 1; n >= 0; n--) {
            CHECK_EQUAL(weave_join(tasks[n]), nodes[n].doomed || nodes[n].fails ? FAILURE : 0);
            CHECK_EQUAL(nodes[n].value, nodes[n].doomed ? 0 : nodes[n].expected);
        }
    }
}

static weave_task *chain_after(weave_task *first, int length, counter *ran) {
    weave_task *last = weave_spawn_after(count_call, ran, &first, 1);
    while (--length) {
        weave_task *next = weave_spawn_after(count_call, ran, &last, 1);
        weave_release(last);
        last = next;
    }
    return last;
}

TEST_ONCE(a_long_chain_runs_or_fails_without_recursion) {
    int length = rounds(200000);
    for (int status = 0; status <= FAILURE; status += FAILURE) {
        counter ran = 0;
        weave_task *gate = weave_event(), *last = chain_after(gate, length, &ran);
        CHECK_EQUAL(get(&ran), 0);
        weave_event_set(gate, status);
        CHECK_EQUAL(weave_join(last), status);
        CHECK_EQUAL(get(&ran), status ? 0 : length);
        weave_release(gate);
    }
}

TEST_ONCE(cancelling_a_task_or_releasing_an_unset_event_cancels_what_follows) {
    counter ran = 0;
    weave_task *gate = weave_event(), *first = chain_after(gate, 1, &ran);
    weave_task *second = chain_after(first, 3, &ran), *other = chain_after(gate, 3, &ran);
    CHECK_EQUAL(weave_cancel(first), 1);
    CHECK_EQUAL(weave_join(second), WEAVE_CANCELLED);
    CHECK_EQUAL(weave_wait(other, 0), WEAVE_TIMEOUT);
    weave_release(gate);
    CHECK_EQUAL(weave_join(other), WEAVE_CANCELLED);
    CHECK_EQUAL(weave_join(first), WEAVE_CANCELLED);
    CHECK_EQUAL(get(&ran), 0);
}

/* ---- Loops of tasks ---- */

#define ROWS 12
#define WIDTH 20

static int64_t cells[ROWS][WIDTH];

typedef struct row {
    int index;
    int64_t behind, ahead;
} row;

static int sum_window(int64_t i, int64_t stop, void *context) {
    const row *self = context;
    CHECK_EQUAL(stop, i + 1);
    int64_t sum = i;
    for (int64_t j = 0; j < WIDTH && self->index > 0; j++)
        if (i - j <= self->behind && j - i <= self->ahead)
            sum += cells[self->index - 1][j];
    cells[self->index][i] = sum;
    return 0;
}

TEST(a_wavefront_gives_the_serial_result) {
    static const int64_t reaches[] = {0, 1, 2, INT64_MAX};
    uint64_t seed = 9;
    FOR_ROUNDS (20) {
        row rows[ROWS];
        weave_task *tasks[ROWS][WIDTH];
        int64_t expected[ROWS][WIDTH];
        for (int r = 0; r < ROWS; r++) {
            rows[r] = (row){r, reaches[draw(&seed, 4)], reaches[draw(&seed, 4)]};
            for (int i = 0; i < WIDTH; i++)
                sum_window(i, i + 1, &rows[r]);
        }
        memcpy(expected, cells, sizeof cells);
        memset(cells, 0, sizeof cells);
        for (int r = 0; r < ROWS; r++) {
            weave_window window = {tasks[r ? r - 1 : 0], WIDTH, rows[r].behind, rows[r].ahead};
            CHECK_EQUAL(weave_spawn_each(WIDTH, sum_window, &rows[r], r ? &window : NULL, tasks[r]),
                        WEAVE_OK);
        }
        for (int i = ROWS * WIDTH - 1; i >= 0; i--)
            CHECK_EQUAL(weave_join(tasks[i / WIDTH][i % WIDTH]), WEAVE_OK);
        CHECK(memcmp(cells, expected, sizeof cells) == 0);
    }
}

TEST_ONCE(an_iteration_waits_for_its_own_window_and_no_more) {
    weave_task *gates[6], *tasks[9];
    for (int i = 0; i < LENGTH(gates); i++) {
        gates[i] = weave_event();
        if (i != 3)
            weave_event_set(gates[i], WEAVE_OK);
    }
    weave_window window = {gates, LENGTH(gates), .behind = 2, .ahead = 1};
    CHECK_EQUAL(weave_spawn_each(LENGTH(tasks), do_nothing, NULL, &window, tasks), WEAVE_OK);
    for (int i = 0; i < LENGTH(tasks); i++)
        if (i < 2 || i > 5)
            CHECK_EQUAL(weave_wait(tasks[i], WEAVE_FOREVER), WEAVE_OK);
    weave_event_set(gates[3], FAILURE);
    for (int i = 0; i < LENGTH(tasks); i++)
        CHECK_EQUAL(weave_join(tasks[i]), i < 2 || i > 5 ? WEAVE_OK : FAILURE);
    for (int i = 0; i < LENGTH(gates); i++)
        weave_release(gates[i]);
}

TEST_ONCE(a_loop_of_tasks_refuses_bad_arguments) {
    weave_task *tasks[1], *missing[] = {NULL};
    const weave_window bad[] = {
        {.count = -1}, {.behind = -1}, {.ahead = -1}, {.count = 1}, {missing, 1, 0, 0}};
    for (int i = 0; i < LENGTH(bad); i++)
        CHECK_EQUAL(weave_spawn_each(1, do_nothing, NULL, &bad[i], tasks), WEAVE_INVALID);
    CHECK_EQUAL(weave_spawn_each(-1, do_nothing, NULL, NULL, tasks), WEAVE_INVALID);
    CHECK_EQUAL(weave_spawn_each(1, NULL, NULL, NULL, tasks), WEAVE_INVALID);
    CHECK_EQUAL(weave_spawn_each(1, do_nothing, NULL, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_spawn_each(0, do_nothing, NULL, NULL, NULL), WEAVE_OK);
}

/* ---- Scopes ---- */

#define TREE_NODES 511

static int visits[TREE_NODES];
static int spawn_children(void *visit);

static int spawn_child(int64_t start, int64_t stop, void *first) {
    weave_release(weave_spawn(spawn_children, (int *)first + start));
    return 0;
}

/* Some nodes spawn from a loop's body, and some in a scope of their own. */
static int spawn_both(void *first) {
    return weave_for(0, 2, spawn_child, first, ONE_BY_ONE);
}

static int spawn_children(void *visit) {
    int64_t index = (int *)visit - visits;
    visits[index]++;
    if (2 * index + 1 >= TREE_NODES)
        return 0;
    int *first = &visits[2 * index + 1];
    if (index % 7 != 3)
        return spawn_both(first);
    int status = weave_scope(spawn_both, first);
    CHECK(first[0] == 1 && first[1] == 1);
    return status;
}

TEST(a_scope_waits_for_all_that_was_spawned_inside_it) {
    FOR_ROUNDS (30) {
        memset(visits, 0, sizeof visits);
        CHECK_EQUAL(weave_scope(spawn_children, visits), WEAVE_OK);
        for (int i = 0; i < TREE_NODES; i++)
            CHECK_EQUAL(visits[i], 1);
    }
}

static int spawn_for_ever(void *context) {
    weave_release(weave_spawn(spawn_for_ever, NULL));
    return 0;
}

static int spawn_for_ever_and_fail(void *context) {
    return spawn_for_ever(NULL) | FAILURE;
}

typedef struct doomed_scope {
    weave_task *never;
    counter ran;
    bool fails_itself;
} doomed_scope;

static int spawn_doomed(void *context) {
    doomed_scope *scope = context;
    weave_release(chain_after(scope->never, 3, &scope->ran));
    if (!scope->fails_itself)
        weave_release(weave_spawn(spawn_for_ever_and_fail, NULL));
    weave_release(chain_after(scope->never, 3, &scope->ran));
    return scope->fails_itself ? spawn_for_ever_and_fail(NULL) : 0;
}

TEST(the_first_failure_cancels_a_scopes_queued_and_blocked_tasks) {
    FOR_ROUNDS (20) {
        doomed_scope scope = {.never = weave_event(), .fails_itself = round % 2};
        CHECK_EQUAL(weave_scope(spawn_doomed, &scope), FAILURE);
        weave_event_set(scope.never, WEAVE_OK);
        CHECK_EQUAL(get(&scope.ran), 0);
        weave_release(scope.never);
    }
}

static int run_a_pipeline(void *never) {
    counter ran = 0;
    weave_task *ready = weave_event();
    weave_event_set(ready, WEAVE_OK);
    weave_release(weave_spawn_after(fail, NULL, (weave_task *[]){never}, 1));
    for (int stage = 0; stage < 2000; stage++)
        CHECK_EQUAL(weave_join(chain_after(ready, 1, &ran)), WEAVE_OK);
    weave_release(ready);
    int kept = 0;
    weave_scope_state *scope = weave_current->context.scope;
    for (weave_task *task = atomic_load_explicit(&scope->blocked, memory_order_relaxed); task;
         task = task->needs->next_in_scope)
        kept++;
    CHECK(kept < 500);
    return FAILURE;
}

TEST_ONCE(a_long_lived_scope_lets_go_of_finished_tasks_and_still_cancels_blocked_ones) {
    weave_task *never = weave_event();
    CHECK_EQUAL(weave_scope(run_a_pipeline, never), FAILURE);
    weave_release(never);
}

static int join_a_failure(void *context) {
    CHECK_EQUAL(weave_join(weave_spawn(fail, NULL)), FAILURE);
    return 0;
}

static int contain_a_failure(void *ran) {
    CHECK_EQUAL(weave_scope(join_a_failure, NULL), FAILURE);
    weave_task *gate = weave_event();
    weave_release(chain_after(gate, 1, ran));
    weave_release(gate);
    weave_release(weave_spawn(count_call, ran));
    return 0;
}

TEST(neither_an_inner_scopes_failure_nor_a_cancelled_task_fails_a_scope) {
    counter ran = 0;
    CHECK_EQUAL(weave_scope(contain_a_failure, &ran), WEAVE_OK);
    CHECK_EQUAL(weave_join(weave_spawn(contain_a_failure, &ran)), WEAVE_OK);
    AWAIT(get(&ran) == 2);
}

static int spawn_one(void *ran) {
    weave_release(weave_spawn(count_call, ran));
    return 0;
}

TEST(a_scope_neither_runs_nor_awaits_a_task_from_outside) {
    FOR_ROUNDS (50) {
        counter ran = 0;
        weave_task *gate = weave_event(), *outsider = weave_spawn(wait_for_event, gate);
        CHECK_EQUAL(weave_scope(spawn_one, &ran), WEAVE_OK);
        CHECK_EQUAL(get(&ran), 1);
        weave_event_set(gate, WEAVE_OK);
        CHECK_EQUAL(weave_join(outsider) | weave_join(gate), WEAVE_OK);
    }
}
