#include "scheduler/chunks.h"

#include "scheduler/arithmetic.h"
#include "scheduler/config.h"
#include "scheduler/spin.h"

#define END_BITS 24
#define MOST_UNITS (((int64_t)1 << END_BITS) - 1)
/* To keep vectors and cache lines whole, a unit is the largest power of two that leaves a slice
 * enough units to balance. */
#define LARGEST_ALIGNED_UNIT 64
#define UNITS_PER_SLICE 256
/* A chunk is at most this part of a slice, so that a dear stretch of indices can be shared... */
#define CHUNKS_PER_SLICE 64
/* ...and this much smaller still at the end of a slice, or while its cost is unknown. */
#define TAIL_DIVISOR 16
#define MOST_UNTIMED_INDICES 64
/* The expected cost may be far out, so a thread's first chunk is at most this part of a slice. */
#define FIRST_CHUNK_DIVISOR 8
/* A chunk is slow if it takes this many times its expected time, and enough to repay a wake-up. */
#define SLOW_FACTOR 4
#define SLOW_FROM_NS 50000
/* Chunks stop growing at about this length, so that failures and polls are seen promptly. */
#define LONG_CHUNK_NS 2000000

weave_cut weave_cut_range(int64_t start, int64_t stop, int64_t grain, int slices,
                          int64_t min_chunk_ns) {
    int64_t count = stop - start, unit = grain ? grain : LARGEST_ALIGNED_UNIT;
    while (!grain && unit > 1 && count < unit * slices * UNITS_PER_SLICE)
        unit /= 2;
    int64_t units = weave_pieces(count, unit);
    if (units > MOST_UNITS) {
        unit *= weave_pieces(units, MOST_UNITS);
        units = weave_pieces(count, unit);
    }
    return (weave_cut){start,        count,          unit,
                       min_chunk_ns, (int32_t)units, (int32_t)weave_min(slices, units)};
}

/* Chooses chunk sizes, in indices, from the time that the last chunk took. */
typedef struct pace {
    int64_t usual, tail; /* fixed for the loop */
    int64_t limit;       /* grows as chunks prove quick */
    int64_t least;       /* enough to be worth a call */
    int64_t most_least;  /* cheap indices may be followed by dear ones, so `least` has a bound */
    int64_t last_size, last_ns;
} pace;

static int64_t indices_in(double ns, double index_ns, int64_t most) {
    double indices = ns / index_ns;
    return indices < (double)most ? (int64_t)indices + 1 : most;
}

static pace first_pace(const weave_cut *cut, float index_ns) {
    pace p = {.usual = cut->count / (cut->slices * CHUNKS_PER_SLICE) + 1, .least = 1};
    p.tail = p.usual / TAIL_DIVISOR + 1;
    p.limit = weave_min(p.tail, MOST_UNTIMED_INDICES);
    p.most_least = p.usual;
    if (index_ns > 0) {
        p.least = p.most_least = indices_in((double)cut->min_chunk_ns, index_ns, cut->count);
        p.limit = weave_max(p.least, indices_in(LONG_CHUNK_NS, index_ns, p.usual));
        p.limit = weave_min(p.limit, cut->count / (cut->slices * FIRST_CHUNK_DIVISOR) + 1);
    }
    return p;
}

static WEAVE_INLINE int64_t next_size(const pace *p, int64_t left_in_slice) {
    int64_t share = weave_min(p->usual, weave_max(left_in_slice / 4, p->tail));
    int64_t size = weave_min(weave_max(share, p->least), p->limit);
    /* Leave no crumb behind: it is not worth a call, and a thief would only move its data. */
    return left_in_slice - size < weave_min(p->least, size) / 2 ? left_in_slice : size;
}

static WEAVE_INLINE void learn(pace *p, const weave_cut *cut, int64_t size, int64_t ns) {
    ns = weave_max(ns, 1);
    p->least = indices_in((double)cut->min_chunk_ns, (double)ns / (double)size, p->most_least);
    /* If the time does not follow the size, it is a cost per call, and small chunks multiply it. */
    bool per_call = p->last_size == 0 || (size > p->last_size && ns < 2 * p->last_ns);
    if (ns < LONG_CHUNK_NS || per_call)
        p->limit = weave_max(p->limit, size < cut->count / 4 ? size * 4 : cut->count);
    else if (size == p->last_size && ns > 4 * p->last_ns)
        p->limit = size / 4 + 1;
    p->limit = weave_max(p->limit, p->least);
    p->last_size = size;
    p->last_ns = ns;
}

typedef struct chunk {
    int64_t start, stop;
    bool last; /* of its slice */
} chunk;

static int64_t index_at(const weave_cut *cut, int64_t units) {
    return cut->start + (units == cut->units ? cut->count : units * cut->unit);
}

static int64_t slice_start(const weave_cut *cut, int slice) {
    return (int64_t)((uint64_t)cut->units * (uint64_t)slice / (uint64_t)cut->slices);
}

/* Takes a chunk from one end of a slice. The word guards no other data, so it is relaxed. */
static WEAVE_INLINE bool take(const weave_pass *pass, const pace *p, int slice, chunk *got) {
    const weave_cut *cut = &pass->range->cut;
    _Atomic uint64_t *word = &pass->range->slices.each[slice].taken;
    int64_t first = slice_start(cut, slice), end = slice_start(cut, slice + 1);
    uint64_t untouched = (uint64_t)pass->tag << 2 * END_BITS;
    bool own = slice == pass->home;
    uint64_t seen = atomic_load_explicit(word, memory_order_relaxed);
    for (;;) {
        uint64_t taken = seen >> 2 * END_BITS == pass->tag ? seen : untouched;
        int64_t front = first + (int64_t)(taken & MOST_UNITS);
        int64_t back = end - (int64_t)(taken >> END_BITS & MOST_UNITS);
        if (front >= back)
            return false;
        int64_t units = 1;
        if (!pass->participant->callee->grain) {
            int64_t left = index_at(cut, back) - index_at(cut, front);
            units = weave_min(weave_pieces(next_size(p, left), cut->unit), back - front);
        }
        taken += (uint64_t)units << (own ? 0 : END_BITS);
        if (atomic_compare_exchange_weak_explicit(word, &seen, taken, memory_order_relaxed,
                                                  memory_order_relaxed)) {
            got->start = index_at(cut, own ? front : back - units);
            got->stop = index_at(cut, own ? front + units : back);
            got->last = units == back - front;
            return true;
        }
    }
}

/* Runs what was taken. That is one call, except where a unit holds several grains or, in a vast
 * range, more than a chunk. */
static WEAVE_INLINE void run_taken(weave_pass *pass, pace *p, int64_t start, int64_t stop,
                                   bool stolen) {
    weave_range *range = pass->range;
    int64_t grain = pass->participant->callee->grain;
    while (start < stop && !weave_range_status(range)) {
        int64_t size = stop - start;
        if (grain)
            size = weave_min(size, grain);
        else if (size <= range->cut.unit && size / 2 > p->limit)
            size = p->limit;
        weave_range_fail(range,
                         weave_participant_call(pass->participant, start, start + size, stolen));
        start += size;
        if (grain && !(pass->poller && pass->poller->poll))
            continue; /* nothing needs the clock */
        int64_t now = weave_rough_ns(), ns = now - pass->now;
        if (!grain)
            learn(p, &range->cut, size, ns);
        float expected_ns = pass->index_ns * (float)size;
        if (ns > SLOW_FROM_NS && expected_ns > 0 && (float)ns > SLOW_FACTOR * expected_ns) {
            weave_note_slow_chunk(now, ns - (int64_t)expected_ns);
            pass->on_slow_chunk(range);
        }
        pass->now = now;
        if (pass->poller && !weave_range_status(pass->polled))
            weave_range_fail(pass->polled, weave_poll_if_due(pass->poller, now));
    }
}

static bool called_off(const weave_pass *pass) {
    return pass->poller && pass->polled != pass->range && weave_range_status(pass->polled);
}

bool weave_run_chunks(weave_pass *pass) {
    weave_range *range = pass->range;
    const weave_cut *cut = &range->cut;
    pace p = first_pace(cut, pass->index_ns);
    for (int visited = 0, slice = pass->home; visited < cut->slices; visited++) {
        chunk got;
        while (!weave_range_status(range) && take(pass, &p, slice, &got)) {
            run_taken(pass, &p, got.start, got.stop, visited > 0);
            if (called_off(pass))
                return false;
        }
        slice = slice + 1 < cut->slices ? slice + 1 : 0;
        /* What our own indices cost says nothing about another slice's. */
        p.limit = weave_min(p.limit, first_pace(cut, pass->index_ns).limit);
    }
    return true;
}

/* Returns false, leaving the slice open, if the polled loop has failed. */
static bool drain_slice(weave_pass *pass, pace *p, int slice) {
    weave_range *range = pass->range;
    for (chunk got; !called_off(pass);) {
        bool taken = !weave_range_status(range) && take(pass, p, slice, &got);
        if (!taken || got.last)
            weave_slices_shut(&range->slices, slice);
        if (taken)
            run_taken(pass, p, got.start, got.stop, slice != pass->home);
        if (!taken || got.last)
            return true;
    }
    return false;
}

bool weave_run_wide_chunks(weave_pass *pass, uint64_t round, int slice) {
    weave_slices *slices = &pass->range->slices;
    uint32_t fork_generation = weave_config.fork_generation;
    pace p = first_pace(&pass->range->cut, pass->index_ns);
    for (int64_t first_limit = p.limit; slice != WEAVE_NO_SLICE;) {
        bool drained = drain_slice(pass, &p, slice);
        if (fork_generation != weave_config.fork_generation)
            return false;
        if (weave_slices_leave(slices, round, slice))
            return true;
        slice = drained ? weave_slices_enter(slices, round, slice) : WEAVE_NO_SLICE;
        p.limit = weave_min(p.limit, first_limit);
        if (slice != WEAVE_NO_SLICE) /* the search is no part of the next chunk's time */
            pass->now = weave_rough_ns();
    }
    return false;
}
