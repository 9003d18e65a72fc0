/* Simulated caches: what each access to memory costs. Memory itself is sequentially consistent. */
#include <math.h>
#include <string.h>

#include "hooks.h"
#include "machine.h"

#define LINE_BYTES 64
#define TABLE_BITS 18
/* Two cores cannot measure these. A line serves so many readers in the time of one transfer, and a
 * transfer between two caches takes so many times as long as one within a cache. */
#define READERS_PER_TRANSFER 8
#define FAR_FACTOR 3
#define HICCUP_DOUBLINGS 15 /* of the time for a transfer */

static double later(double a, double b) {
    return a > b ? a : b;
}

typedef struct line {
    uintptr_t number;
    double free_at; /* requests for a line are served in turn */
    int writer;     /* the core that wrote it last */
    bool shared;    /* whether another has read it since */
    uint64_t holders[SIM_MOST_CORES / 64];
} line;

static line lines[1 << TABLE_BITS];
static int line_count;

static void hold(line *l, int core) {
    l->holders[core / 64] |= (uint64_t)1 << core % 64;
}

static bool holds(const line *l, int core) {
    return l->holders[core / 64] >> core % 64 & 1;
}

/* Caches have no limit, and a line starts out in that of its first user. */
static line *line_of(const void *address) {
    static int table[2 << TABLE_BITS];
    uintptr_t number = (uintptr_t)address / LINE_BYTES;
    size_t place = number * 0x9e3779b97f4a7c15u >> (63 - TABLE_BITS);
    for (; table[place]; place = (place + 1) % (2 << TABLE_BITS))
        if (lines[table[place]].number == number)
            return &lines[table[place]];
    SIM_CHECK(++line_count < 1 << TABLE_BITS);
    line *l = &lines[table[place] = line_count];
    *l = (line){.number = number, .writer = sim_self->core};
    hold(l, l->writer);
    return l;
}

static bool hits(const line *l, bool writing) {
    return writing ? l->writer == sim_self->core && !l->shared : holds(l, sim_self->core);
}

static bool near(int a, int b) {
    return !sim.cores_per_cache || a / sim.cores_per_cache == b / sim.cores_per_cache;
}

typedef enum kind { READ, BUFFERED_WRITE, LOCKED_WRITE } kind;

/* Brings a line to this core, and returns when it arrives. It changes hands half-way, so its holder
 * has time to retry a failed compare-and-swap. */
static double fetch(line *l, kind what) {
    double ns = sim.costs.transfer * (near(sim_self->core, l->writer) ? 1 : FAR_FACTOR);
    ns *= 0.9 + (double)sim_draw(200) / 1000;
    double start = later(sim_self->now, l->free_at);
    l->free_at = start + (what == READ ? sim.costs.transfer / READERS_PER_TRANSFER : ns);
    if (what != BUFFERED_WRITE) {
        sim_self->now = start + ns / 2;
        sim_yield(0);
    }
    l->shared = what == READ;
    if (what != READ) {
        memset(l->holders, 0, sizeof l->holders);
        l->writer = sim_self->core;
    }
    hold(l, sim_self->core);
    return start + ns;
}

/* A thread runs on past a buffered write, and waits for it at its next locked one. */
static void charge(const void *address, kind what, bool atomic) {
    sim_thread *self = sim_self;
    if (!self || sim_is_thread_local(address))
        return;
    line *l = line_of(address);
    bool hit = hits(l, what != READ);
    if (atomic || !hit) {
        if (sim.hiccup_odds && sim_draw(sim.hiccup_odds) == 0)
            sim_work(ldexp(sim.costs.transfer, (int)sim_draw(HICCUP_DOUBLINGS)));
        /* No write that is yet to be issued could reach this cache any sooner. */
        sim_yield(hit && what == READ ? sim.costs.transfer / 2 : 0);
    }
    double arrival = hits(l, what != READ) ? self->now : fetch(l, what);
    if (what == BUFFERED_WRITE)
        self->stores_done = later(self->stores_done, arrival);
    else if (what == READ)
        self->now = later(self->now, arrival);
    else
        self->now = later(later(self->now, arrival), self->stores_done) + sim.costs.atomic;
    self->now += sim.costs.access;
}

static void plain(const void *address, size_t size, bool writing) {
    for (size_t offset = 0; offset < size; offset += LINE_BYTES)
        charge((const char *)address + offset, writing ? BUFFERED_WRITE : READ, false);
}

static inline uint64_t value_at(const void *address, size_t size) {
    uint64_t value = 0;
    memcpy(&value, address, size); /* little-endian */
    return value;
}

static inline uint64_t load(void *address, size_t size, int order) {
    charge(address, READ, true);
    return value_at(sim_live_address(address), size);
}

static inline void store(void *address, size_t size, uint64_t value, int order) {
    charge(address, order == __ATOMIC_SEQ_CST ? LOCKED_WRITE : BUFFERED_WRITE, true);
    memcpy(sim_live_address(address), &value, size);
}

static inline uint64_t modify(void *address, size_t size, operation how, uint64_t operand,
                              int order) {
    charge(address, LOCKED_WRITE, true);
    uint64_t old = value_at(address, size), value = apply(how, old, operand);
    memcpy(address, &value, size);
    return old;
}

static inline bool swap(void *address, size_t size, uint64_t *seen, uint64_t value, int order,
                        int or_else) {
    charge(address, LOCKED_WRITE, true);
    uint64_t expected = *seen;
    if ((*seen = value_at(address, size)) == expected)
        memcpy(address, &value, size);
    return *seen == expected;
}

DEFINE_HOOKS

void __tsan_atomic_thread_fence(int order) {
    if (sim_self && order == __ATOMIC_SEQ_CST)
        sim_self->now = later(sim_self->now, sim_self->stores_done) + sim.costs.atomic;
}

void __tsan_atomic_signal_fence(int order) {}
