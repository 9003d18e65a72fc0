#include "program/program.h"

#include <stdlib.h>
#include <string.h>

#include "program/blocks.h"
#include "scheduler/loop.h"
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
/* A shorter chain is not worth reading twice, as threads that share it must. */
#define SHARED_CHAIN_NS 50e3f
#define CARRY_NS 20.0
/* How far a thread goes along tiles that run in turn. It then finds their data out of cache. */
#define TURN_NS 32e6f

enum { STEP_CHAINED = 1, STEP_IN_TURN = 2, STEP_CONDITIONAL = 4 };

typedef void (*kernel_fn)(const int64_t *words);

typedef struct step {
    int64_t rank, calls, words, tiles;
    int64_t undone; /* for a guard */
    bool chained, in_turn, conditional;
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
} job;

static job whole_job(const program *self, step *each, const int64_t *addresses, bool timed) {
    return (job){self, each, addresses, timed, 0, each->calls};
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
        serial = serial && is_serial(each) && !each->conditional;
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
    self->chained = head[4] & STEP_CHAINED;
    self->in_turn = head[4] & STEP_IN_TURN;
    self->conditional = head[4] & STEP_CONDITIONAL;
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

/* Some consecutive links of every chain. With one part they are run in order. With more, they are a
 * head and then that many parts, and take three phases:
 *
 *     AHEAD    one thread runs the head, while others find the totals of all parts but the last
 *     CARRY    the carries are handed on through those parts
 *     FINISH   each part is run
 */
typedef struct stretch {
    job work;
    int64_t start, links, parts;
    enum { AHEAD, CARRY, FINISH } phase;
} stretch;

/* The head is two thirds of a part, since totals alone are quicker to find. */
static int64_t part_start(const stretch *self, int64_t part) {
    int64_t head = self->parts > 1 ? 2 : 0;
    return self->start + self->links * (head + 3 * part) / (head + 3 * self->parts);
}

/* Makes the calls from `first` to `last`, counted from a link's work, in links [start, stop). */
static int run_links(const stretch *self, int64_t chain, int64_t start, int64_t stop, int first,
                     int last) {
    job work = self->work;
    work.first_call = work.step->calls - 2 + first;
    work.end_call = work.step->calls - 1 + last;
    work.timed = work.timed && first == 0;
    int64_t before = chain * work.step->grid[work.step->rank - 1];
    return start < stop ? run_tiles(before + start, before + stop, &work) : PROGRAM_DONE;
}

static int run_part(const stretch *self, int64_t chain, int64_t part) {
    int64_t start = part_start(self, part), stop = part_start(self, part + 1);
    if (self->phase == FINISH)
        return run_links(self, chain, start, stop, 0, part == self->parts - 1);
    if (self->phase == CARRY)
        return run_links(self, chain, start, part_start(self, self->parts - 1), 1, 1);
    if (part == 0)
        return run_links(self, chain, self->start, start, 0, 1);
    return run_links(self, chain, part_start(self, part - 1), start, -1, -1);
}

static int run_parts(int64_t start, int64_t stop, void *context) {
    const stretch *self = context;
    int64_t parts = self->phase == CARRY ? 1 : self->parts;
    int status = PROGRAM_DONE;
    for (int64_t index = start; index < stop && !status; index++)
        status = run_part(self, index / parts, index % parts);
    return status;
}

/* A chain has a part for each thread that it can have to itself. */
static int run_chained(const job *work, weave_options *options, uint64_t *polled_ns) {
    const step *own = work->step;
    int64_t length = own->grid[own->rank - 1], chains = own->tiles / length;
    bool shares = own->calls > 2 && tile_ns(own) * (float)length >= SHARED_CHAIN_NS;
    int64_t threads = shares ? weave_get_num_threads() : 1;
    stretch each = {*work, 0, 0, threads > chains ? threads / chains : 1, FINISH};
    int status = PROGRAM_DONE;
    for (; each.start < length && !status; each.start += each.links) {
        int64_t most = each.parts * (int64_t)(STRETCH_NS / (tile_ns(own) + 1e3f) + 1);
        each.links = length - each.start < most ? length - each.start : most;
        double part_ns = (double)tile_ns(own) * (double)each.links / (double)each.parts;
        for (int phase = each.parts > 1 ? AHEAD : FINISH; phase <= FINISH && !status; phase++) {
            each.phase = phase;
            options->cost_ns = phase == CARRY ? CARRY_NS * (double)each.links : part_ns;
            int64_t count = phase == CARRY ? chains : chains * each.parts;
            status = weave_private_for_kernel(0, count, run_parts, &each, options);
        }
        if (!status && options->poll)
            status = poll_if_due(options, polled_ns);
    }
    return status;
}

static int run_turns(int64_t start, int64_t stop, void *context) {
    const stretch *self = context;
    const step *own = self->work.step;
    job work = self->work;
    int status = PROGRAM_DONE;
    for (int64_t chain = start; chain < stop && !status; chain++) {
        int64_t first = chain * own->grid[own->rank - 1] + self->start;
        status = run_tiles(first, first + self->links, &work);
    }
    return status;
}

/* It is not timed, since its first tiles may be far shorter than the rest. */
static int run_in_turn(const job *work, weave_options *options, uint64_t *polled_ns) {
    const step *own = work->step;
    int64_t length = own->grid[own->rank - 1],
            most = (int64_t)(TURN_NS / (tile_ns(own) + 1e3f) + 1);
    stretch each = {*work, 0, 0, 1, FINISH};
    each.work.timed = false;
    int status = PROGRAM_DONE;
    for (; each.start < length && !status; each.start += each.links) {
        each.links = length - each.start < most ? length - each.start : most;
        options->cost_ns = (double)tile_ns(own) * (double)each.links;
        status = weave_for(0, own->tiles / length, run_turns, &each, options);
        if (!status && options->poll)
            status = poll_if_due(options, polled_ns);
    }
    return status;
}

/* ---- Steps ---- */

static bool is_skipped(const step *self, const int64_t *addresses) {
    int64_t last = self->words - 1;
    return self->conditional &&
           !*(const char *)(intptr_t)(addresses[self->bases[last]] + self->values[last]);
}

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
    } else if (work->step->in_turn) {
        status = run_in_turn(work, options, polled_ns);
    } else {
        options->cost_ns = tile_ns(work->step);
        status = weave_private_for_kernel(0, work->step->tiles, run_tiles, work, options);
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
        if (is_skipped(each, addresses))
            continue;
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
