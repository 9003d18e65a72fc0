#include "program/program.h"

#include <stdlib.h>
#include <string.h>

#include "program/blocks.h"
#include "scheduler/profile.h"

#define STACK_ARENA_BYTES 16384
/* Less than the pool needs to bring in a second thread. */
#define SERIAL_NS 500.0f
#define BRIEF_NS 20e3f
#define POLL_PERIOD_NS 20000000
/* The first runs are timed, and then one in so many. */
#define FIRST_TIMED_RUNS 4
#define TIMED_RUN_PERIOD 128
/* How far a thread goes along a chain between two chances to poll. */
#define STRETCH_NS 4e6f
/* Where threads share a chain, each looks at this many tiles twice, while they are in its cache. */
#define WAVE_TILES 4
/* A shorter chain is not worth those second looks. */
#define SHARED_CHAIN_NS 200e3f
/* Nor is a longer one, with fewer threads than this at work on average. */
#define LEAST_BUSY 1.4f

typedef void (*kernel_fn)(const int64_t *words);

typedef struct step {
    int64_t rank, calls, words, tiles;
    int64_t undone; /* for a guard */
    bool chained;
    const int64_t *grid, *kernels, *first_words, *values, *bases, *limits, *moves;
    float estimate_ns; /* for a tile */
    _Atomic float *pace;
} step;

/* What runs at all sizes share. These are hints about speed, so a lost update does no harm. */
typedef struct experience {
    _Atomic uint32_t runs;
    _Atomic float paces[]; /* for each step, its measured time over its estimate */
} experience;

struct program {
    int64_t *code;
    const int64_t *holes;
    size_t length, hole_count;
    char *name;
    experience *experience;
    size_t arena_bytes;
    size_t words_offset, area_bytes; /* a thread's area holds the scratch, then the words */
    _Atomic bool brief;
    int64_t step_count, undo_count;
    step steps[];
};

/* What the threads that share one step need. */
typedef struct job {
    const program *program;
    step *step;
    const int64_t *addresses;
    bool timed;
    int64_t first_call, end_call;
    int64_t first_link, links; /* the part of each chain that is being run */
    _Atomic uint64_t *busy_ns; /* what all threads have spent on links */
} job;

static job whole_job(const program *self, step *each, const int64_t *addresses, bool timed) {
    return (job){self, each, addresses, timed, 0, each->calls, 0, 0, NULL};
}

static float tile_ns(const step *self) {
    return self->estimate_ns * atomic_load_explicit(self->pace, memory_order_relaxed);
}

/* Noise only ever adds time, so a shorter time is believed at once and a longer one by degrees. */
static void learn(step *self, uint64_t elapsed_ns, int64_t tiles) {
    float measured = (float)(elapsed_ns + 1) / (float)tiles, ceiling = 3 * tile_ns(self);
    atomic_store_explicit(self->pace, (measured < ceiling ? measured : ceiling) / self->estimate_ns,
                          memory_order_relaxed);
}

static bool is_serial(const step *self) {
    return self->tiles <= 1 || tile_ns(self) * (float)self->tiles < SERIAL_NS;
}

static void classify(program *self) {
    float total_ns = 0;
    bool serial = true;
    for (const step *each = self->steps; each < self->steps + self->step_count; each++) {
        total_ns += tile_ns(each) * (float)each->tiles;
        serial = serial && is_serial(each);
    }
    atomic_store_explicit(&self->brief, serial && total_ns < BRIEF_NS, memory_order_relaxed);
}

/* ---- Loading ---- */

static const int64_t *consume(const int64_t **cursor, int64_t count) {
    const int64_t *start = *cursor;
    *cursor += count;
    return start;
}

static void parse_step(step *self, const int64_t **cursor) {
    const int64_t *head = consume(cursor, 5);
    self->chained = head[4];
    self->rank = head[0];
    self->calls = head[1];
    self->words = head[2];
    self->undone = self->calls ? 0 : head[3];
    double estimate_ns;
    memcpy(&estimate_ns, &head[3], sizeof estimate_ns);
    self->estimate_ns = (self->calls ? (float)estimate_ns : 0) + 1e-3f;
    self->grid = consume(cursor, self->rank);
    self->kernels = consume(cursor, self->calls);
    self->first_words = consume(cursor, self->calls);
    self->values = consume(cursor, self->words);
    self->bases = consume(cursor, self->words);
    self->limits = consume(cursor, self->words);
    self->moves = consume(cursor, self->rank * self->words);
    self->tiles = 1;
    for (int64_t axis = 0; axis < self->rank; axis++)
        self->tiles *= self->grid[axis];
}

static size_t header_bytes(int64_t steps) {
    return sizeof(program) + (size_t)steps * sizeof(step);
}

static void parse(program *self) {
    const int64_t *cursor = self->code, *head = consume(&cursor, 4);
    self->arena_bytes = (size_t)head[2];
    self->words_offset = ((size_t)head[3] + BLOCK_ALIGNMENT - 1) & -(size_t)BLOCK_ALIGNMENT;
    int64_t most_words = 0;
    for (int64_t index = 0; index < self->step_count + self->undo_count; index++) {
        step *each = &self->steps[index];
        each->pace = &self->experience->paces[index];
        parse_step(each, &cursor);
        most_words = each->words > most_words ? each->words : most_words;
    }
    self->area_bytes = self->words_offset + 2 * (size_t)most_words * sizeof(int64_t);
    classify(self);
}

program *program_create(const int64_t *code, size_t length, const int64_t *holes, size_t hole_count,
                        const char *name) {
    int64_t steps = code[0] + code[1];
    program *self = calloc(1, header_bytes(steps));
    if (!self)
        return NULL;
    self->code = malloc(length * sizeof(int64_t));
    self->name = strdup(name);
    self->experience = calloc(1, sizeof(experience) + (size_t)steps * sizeof(_Atomic float));
    if (!self->code || !self->name || !self->experience) {
        program_destroy(self);
        return NULL;
    }
    memcpy(self->code, code, length * sizeof(int64_t));
    self->length = length;
    self->holes = holes;
    self->hole_count = hole_count;
    self->step_count = code[0];
    self->undo_count = code[1];
    for (int64_t index = 0; index < steps; index++)
        atomic_init(&self->experience->paces[index], 1);
    parse(self);
    return self;
}

void program_destroy(program *self) {
    if (!self)
        return;
    free(self->code);
    free(self->name);
    free(self->experience);
    free(self);
}

size_t program_filled_words(const program *self) {
    size_t header = header_bytes(self->step_count + self->undo_count);
    return self->hole_count ? self->length + header / sizeof(int64_t) : 0;
}

program *program_fill(program *self, const int64_t *registers, int64_t *memory) {
    if (!self->hole_count)
        return self;
    program *filled = memcpy(memory + self->length, self, sizeof(program));
    filled->code = memcpy(memory, self->code, self->length * sizeof(int64_t));
    for (const int64_t *hole = self->holes; hole < self->holes + 2 * self->hole_count; hole += 2)
        memory[hole[0]] = registers[hole[1]];
    parse(filled);
    return filled;
}

bool program_is_brief(const program *self) {
    return atomic_load_explicit(&self->brief, memory_order_relaxed);
}

double program_tile_ns(const program *self, int64_t index) {
    return tile_ns(&self->steps[index]);
}

int64_t program_step_count(const program *self) {
    return self->step_count;
}

/* ---- Tiles ---- */

static inline void make_calls(const step *self, const int64_t *words, int64_t first, int64_t end) {
    for (int64_t call = first; call < end; call++)
        ((kernel_fn)(uintptr_t)self->kernels[call])(words + self->first_words[call]);
}

static void shift(const step *self, int64_t *restrict position, int64_t axis, int64_t distance) {
    const int64_t *moves = self->moves + axis * self->words;
    for (int64_t word = 0, count = self->words; word < count; word++)
        position[word] += distance * moves[word];
}

/* Runs tiles [start, stop) on this thread. `position` holds the words before their limits. */
static void walk(const job *work, char *area, int64_t start, int64_t stop) {
    const step *self = work->step;
    const int64_t count = self->words;
    int64_t *restrict words = (int64_t *)(area + work->program->words_offset);
    int64_t *restrict position = words + count;
    for (int64_t word = 0; word < count; word++) {
        int64_t base = self->bases[word];
        position[word] =
            self->values[word] + (base == BASE_SCRATCH ? (intptr_t)area : work->addresses[base]);
    }
    int64_t index[PROGRAM_MAX_RANK];
    for (int64_t axis = self->rank - 1, rest = start; axis >= 0; axis--) {
        index[axis] = rest % self->grid[axis];
        rest /= self->grid[axis];
        if (index[axis] != 0)
            shift(self, position, axis, index[axis]);
    }
    for (int64_t tile = start;;) {
        for (int64_t word = 0; word < count; word++)
            words[word] = position[word] < self->limits[word] ? position[word] : self->limits[word];
        make_calls(self, words, work->first_call, work->end_call);
        if (++tile == stop)
            return;
        int64_t axis = self->rank - 1;
        for (; ++index[axis] == self->grid[axis]; axis--) {
            shift(self, position, axis, 1 - self->grid[axis]);
            index[axis] = 0;
        }
        shift(self, position, axis, 1);
    }
}

static int run_tiles(int64_t start, int64_t stop, void *context) {
    const job *work = context;
    char *area = scratch_take(work->program->area_bytes);
    if (!area)
        return PROGRAM_NO_MEMORY;
    bool timed = work->timed && start == 0;
    uint64_t began = timed ? weave_private_now_ns() : 0;
    walk(work, area, start, stop);
    if (timed)
        learn(work->step, weave_private_now_ns() - began, stop);
    scratch_give(area);
    return PROGRAM_DONE;
}

/* The pool polls during a long loop. This polls between loops, which may all be short. */
static int poll_if_due(const weave_options *options, uint64_t *last_ns) {
    uint64_t now = weave_private_now_ns();
    if (*last_ns == 0)
        *last_ns = now;
    if (now - *last_ns < POLL_PERIOD_NS)
        return PROGRAM_DONE;
    *last_ns = now;
    return options->poll(options->poll_context);
}

/* ---- Chains ---- */

static int64_t chain_length(const step *self) {
    return self->grid[self->rank - 1];
}

/* An index counts the job's links, in one chain after another. */
static int run_links(int64_t start, int64_t stop, void *context) {
    const job *work = context;
    int status = PROGRAM_DONE;
    uint64_t began = weave_private_now_ns();
    while (start < stop && !status) {
        int64_t link = start % work->links, left = work->links - link;
        int64_t tile = start / work->links * chain_length(work->step) + work->first_link + link;
        int64_t count = stop - start < left ? stop - start : left;
        status = run_tiles(tile, tile + count, context);
        start += count;
    }
    atomic_fetch_add_explicit(work->busy_ns, weave_private_now_ns() - began, memory_order_relaxed);
    return status;
}

static int run_chains(int64_t start, int64_t stop, void *context) {
    int64_t links = ((const job *)context)->links;
    return run_links(start * links, stop * links, context);
}

/* Makes calls [first, end) in the job's part of every chain: link by link, or in any order. */
static int share_links(job work, int64_t first, int64_t end, bool in_order, double link_ns,
                       weave_options *options) {
    int64_t chains = work.step->tiles / chain_length(work.step);
    work.first_call = first;
    work.end_call = end;
    work.timed = work.timed && first <= work.step->calls - 2 && work.step->calls - 2 < end;
    options->cost_ns = in_order ? link_ns * (double)work.links : link_ns;
    return in_order ? weave_for(0, chains, run_chains, &work, options)
                    : weave_for(0, chains * work.links, run_links, &work, options);
}

/* Each chain goes to one thread if that keeps them all busy. Otherwise they find the totals of a
 * wave of tiles, hand on the carries, and then do the work. That is more work, so it is given up
 * if few threads turn out to help, as when other processes take the cores. */
static int run_chained(job *work, weave_options *options, uint64_t *polled_ns) {
    const step *self = work->step;
    int64_t length = chain_length(self), chains = self->tiles / length, calls = self->calls;
    int64_t threads = weave_get_num_threads();
    bool whole = calls == 2 || chains % threads == 0 || chains >= 4 * threads ||
                 tile_ns(self) * (float)self->tiles < SHARED_CHAIN_NS;
    uint64_t began = weave_private_now_ns();
    _Atomic uint64_t busy_ns = 0;
    work->busy_ns = &busy_ns;
    int status = PROGRAM_DONE;
    for (; work->first_link < length && !status; work->first_link += work->links) {
        float link_ns = tile_ns(self);
        int64_t left = length - work->first_link;
        int64_t links = whole ? (int64_t)(STRETCH_NS / (link_ns + 1e3f)) + 1
                              : (WAVE_TILES * threads + chains - 1) / chains;
        work->links = links < left ? links : left;
        if (whole)
            status = share_links(*work, calls - 2, calls, true, link_ns, options);
        else if (!(status = share_links(*work, 0, 1, false, link_ns, options)) &&
                 !(status = share_links(*work, 2, 3, true, link_ns / 256, options)))
            status = share_links(*work, 1, 2, false, link_ns, options);
        float elapsed_ns = (float)(weave_private_now_ns() - began);
        whole = whole || (float)busy_ns < LEAST_BUSY * (elapsed_ns - SHARED_CHAIN_NS);
        if (!status && options->poll)
            status = poll_if_due(options, polled_ns);
    }
    work->busy_ns = NULL;
    return status;
}

/* ---- Steps ---- */

static inline int check_guard(const program *self, const step *guard, const int64_t *addresses) {
    const char *flag = (const char *)(intptr_t)(addresses[guard->bases[0]] + guard->values[0]);
    return *flag ? (int)(guard - self->steps) + 1 : PROGRAM_DONE;
}

/* The whole of a brief program: no clock, no pool and no polling. */
static int run_briefly(program *self, int64_t *addresses) {
    char *area = scratch_take(self->area_bytes);
    if (!area)
        return PROGRAM_NO_MEMORY;
    addresses[BASE_SCRATCH] = (intptr_t)area;
    int64_t *restrict words = (int64_t *)(area + self->words_offset);
    int status = PROGRAM_DONE;
    for (step *each = self->steps; each < self->steps + self->step_count && !status; each++) {
        if (each->calls == 0) {
            status = check_guard(self, each, addresses);
        } else if (WEAVE_LIKELY(each->tiles == 1)) {
            const int64_t *values = each->values, *bases = each->bases, *limits = each->limits;
            for (int64_t word = 0, count = each->words; word < count; word++) {
                int64_t position = values[word] + addresses[bases[word]];
                words[word] = position < limits[word] ? position : limits[word];
            }
            make_calls(each, words, 0, each->calls);
        } else {
            job work = whole_job(self, each, addresses, false);
            walk(&work, area, 0, each->tiles);
        }
    }
    scratch_give(area);
    return status;
}

static int run_step(job *work, weave_options *options, uint64_t *polled_ns) {
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_KERNEL, options->name, NULL);
    int status;
    if (work->step->chained) {
        status = run_chained(work, options, polled_ns);
    } else if (is_serial(work->step)) {
        status = run_tiles(0, work->step->tiles, work);
    } else {
        options->cost_ns = tile_ns(work->step);
        status = weave_for(0, work->step->tiles, run_tiles, work, options);
    }
    weave_span_end(&span);
    return status == WEAVE_NO_MEMORY ? PROGRAM_NO_MEMORY : status;
}

static int run_fully(program *self, const int64_t *addresses, bool timed, weave_options *options) {
    int status = PROGRAM_DONE;
    uint64_t polled_ns = 0;
    float unclocked_ns = 0;
    for (step *each = self->steps; each < self->steps + self->step_count && !status; each++) {
        if (each->calls == 0) {
            status = check_guard(self, each, addresses);
            continue;
        }
        unclocked_ns += tile_ns(each) * (float)each->tiles;
        if (options->poll && unclocked_ns > BRIEF_NS) {
            unclocked_ns = 0;
            status = poll_if_due(options, &polled_ns);
        }
        job work = whole_job(self, each, addresses, timed);
        if (!status)
            status = run_step(&work, options, &polled_ns);
    }
    if (timed)
        classify(self);
    return status;
}

/* Takes back what was written before `guard` failed. */
static int undo(program *self, const step *guard, const int64_t *addresses) {
    step *end = self->steps + self->step_count + self->undo_count;
    int status = PROGRAM_DONE;
    for (step *each = end - guard->undone; each < end && !status; each++) {
        job work = whole_job(self, each, addresses, false);
        status = run_tiles(0, each->tiles, &work);
    }
    return status;
}

int program_run(program *self, int64_t *addresses, int (*poll)(void *), void *poll_context) {
    _Alignas(BLOCK_ALIGNMENT) char stack_arena[STACK_ARENA_BYTES];
    char *arena = stack_arena;
    if (self->arena_bytes > sizeof stack_arena && !(arena = block_take(self->arena_bytes)))
        return PROGRAM_NO_MEMORY;
    addresses[BASE_NONE] = 0;
    addresses[BASE_ARENA] = (intptr_t)arena;

    uint32_t run = atomic_load_explicit(&self->experience->runs, memory_order_relaxed);
    atomic_store_explicit(&self->experience->runs, run + 1, memory_order_relaxed);
    bool timed = run < FIRST_TIMED_RUNS || run % TIMED_RUN_PERIOD == 0;
    int status;
    if (!timed && program_is_brief(self) && !weave_profiling()) {
        status = run_briefly(self, addresses);
    } else {
        weave_options options = {.name = self->name, .poll = poll, .poll_context = poll_context};
        status = run_fully(self, addresses, timed, &options);
    }
    if (status > 0 && undo(self, &self->steps[status - 1], addresses) != PROGRAM_DONE)
        status = PROGRAM_NO_MEMORY;
    if (arena != stack_arena)
        block_give(arena);
    return status;
}
