#include "sorting/keys.h"

#include <stdlib.h>
#include <string.h>

#define PIECE 1024
#define PIECE_NS 1000

typedef struct summary {
    uint64_t lowest, highest, falls;
} summary;

typedef struct keying {
    line values;
    packing how;
    summary *summaries;
    uint64_t *out;
    const uint64_t *sorted;
    int64_t (*runs)[2];
} keying;

/* ---- Ranks: unsigned numbers in the order of the values, with NaNs last and one zero ---- */

#define INTEGER_RANKS(type, T, sign)                                                               \
    case type:                                                                                     \
        for (int64_t at = 0; at < count; at++)                                                     \
            ranks[at] = (uint64_t)((const T *)values.data)[first + at] ^ (uint64_t)sign << 63;     \
        break
#define FLOAT_RANKS(type, T, infinity)                                                             \
    case type:                                                                                     \
        for (int64_t at = 0; at < count; at++) {                                                   \
            T bits, sign = (T)1 << (8 * sizeof(T) - 1);                                            \
            memcpy(&bits, values.data + (first + at) * sizeof(T), sizeof(T));                      \
            T size = bits & ~sign;                                                                 \
            ranks[at] = size > infinity ? sign + infinity + 1                                      \
                        : bits & sign   ? sign - size                                              \
                                        : sign + size;                                             \
        }                                                                                          \
        break

INLINE void find_ranks(line values, int64_t first, int64_t count, uint64_t *restrict ranks) {
    switch (values.type) {
        INTEGER_RANKS(I8, int8_t, 1);
        INTEGER_RANKS(I16, int16_t, 1);
        INTEGER_RANKS(I32, int32_t, 1);
        INTEGER_RANKS(I64, int64_t, 1);
        INTEGER_RANKS(U8, uint8_t, 0);
        INTEGER_RANKS(U16, uint16_t, 0);
        INTEGER_RANKS(U32, uint32_t, 0);
        INTEGER_RANKS(U64, uint64_t, 0);
        FLOAT_RANKS(F32, uint32_t, 0x7f800000);
        FLOAT_RANKS(F64, uint64_t, 0x7ff0000000000000);
    default:
        __builtin_unreachable();
    }
}

static uint64_t low_bits(uint64_t word, int count) {
    return word & (((uint64_t)1 << count) - 1);
}

static int bit_length(uint64_t word) {
    return word ? 64 - __builtin_clzll(word) : 0;
}

/* ---- Packing ---- */

INLINE int summarise(int64_t start, int64_t stop, const keying *job, bool wide) {
    (void)wide;
    uint64_t ranks[PIECE + 1]; /* with the first of the next piece */
    for (int64_t piece = start; piece < stop; piece++) {
        int64_t count = least(PIECE + 1, job->values.length - piece * PIECE);
        find_ranks(job->values, piece * PIECE, count, ranks);
        uint64_t lowest = ranks[0], highest = ranks[0], falls = 0;
        for (int64_t at = 1; at < count; at++) {
            lowest = ranks[at] < lowest ? ranks[at] : lowest;
            highest = ranks[at] > highest ? ranks[at] : highest;
            falls += ranks[at] < ranks[at - 1];
        }
        job->summaries[piece] = (summary){lowest, highest, falls};
    }
    return 0;
}
TWO_BODIES(summarise)

INLINE int pack(int64_t start, int64_t stop, const keying *job, bool wide) {
    (void)wide;
    const packing how = job->how;
    const int64_t length = job->values.length;
    for (int64_t first = start * PIECE; first < stop * PIECE; first += PIECE) {
        int64_t count = least(PIECE, length - first);
        uint64_t *keys = job->out + first;
        if (how.rises || how.falls) {
            for (int64_t at = 0; at < count; at++)
                keys[at] = how.rises ? first + at : length - 1 - first - at;
            continue;
        }
        find_ranks(job->values, first, count, keys);
        for (int64_t at = 0; at < count; at++)
            keys[at] = (keys[at] - how.lowest) >> how.dropped_bits << how.index_bits | (first + at);
    }
    return 0;
}
TWO_BODIES(pack)

int keys_pack(line values, uint64_t *keys, packing *how, weave_options options) {
    int64_t pieces = pieces_in(values.length, PIECE);
    keying job = {values, .summaries = malloc(pieces * sizeof(summary)), .out = keys};
    if (!job.summaries)
        return WEAVE_NO_MEMORY;
    int status = run_pass("sorting: range", pieces, PIECE_NS, BODY(summarise), &job, options);
    summary all = {UINT64_MAX, 0, 0};
    for (const summary *each = job.summaries; each < job.summaries + pieces && !status; each++) {
        all.lowest = each->lowest < all.lowest ? each->lowest : all.lowest;
        all.highest = each->highest > all.highest ? each->highest : all.highest;
        all.falls += each->falls;
    }
    free(job.summaries);
    int index_bits = bit_length(values.length - 1);
    int excess = bit_length(all.highest - all.lowest) + index_bits - 64;
    *how = job.how = (packing){all.lowest, index_bits, excess > 0 ? excess : 0, all.falls == 0,
                               all.falls == (uint64_t)values.length - 1};
    return status ? status : run_pass("sorting: pack", pieces, PIECE_NS, BODY(pack), &job, options);
}

/* ---- Unpacking ---- */

static void shell_sort(uint64_t *keys, int64_t count) {
    for (int64_t gap = count; gap > 1;) {
        gap = gap < 8 ? 1 : gap / 3 | 1;
        for (int64_t next = gap; next < count; next++) {
            uint64_t key = keys[next];
            int64_t at = next;
            for (; at >= gap && keys[at - gap] > key; at -= gap)
                keys[at] = keys[at - gap];
            keys[at] = key;
        }
    }
}

/* Orders keys whose high bits are equal by the bits that were dropped. */
static void settle_run(const keying *job, int64_t start, int64_t stop) {
    const packing how = job->how;
    uint64_t *keys = job->out, previous = 0;
    bool in_order = true;
    for (int64_t at = start; at < stop; at++) {
        uint64_t index = low_bits(job->sorted[at], how.index_bits), rank;
        find_ranks(job->values, index, 1, &rank);
        keys[at] = low_bits(rank - how.lowest, how.dropped_bits) << how.index_bits | index;
        in_order &= previous <= keys[at];
        previous = keys[at];
    }
    if (!in_order && stop - start > SHORT_RUN) {
        job->runs[start / SHORT_RUN][0] = start;
        job->runs[start / SHORT_RUN][1] = stop;
        return;
    }
    if (!in_order)
        shell_sort(keys + start, stop - start);
    for (int64_t at = start; at < stop; at++)
        keys[at] = low_bits(keys[at], how.index_bits);
}

/* A run belongs to the piece in which it starts. */
static int unpack(int64_t start, int64_t stop, void *context) {
    const keying *job = context;
    const uint64_t *sorted = job->sorted;
    uint64_t *order = job->out;
    const int bits = job->how.index_bits;
    const int64_t length = job->values.length, end = least(stop * PIECE, length);
    int64_t at = start * PIECE;
    if (job->how.dropped_bits == 0) {
        for (; at < end; at++)
            order[at] = low_bits(sorted[at], bits);
        return 0;
    }
    while (at > 0 && at < end && (sorted[at] ^ sorted[at - 1]) >> bits == 0)
        at++;
    for (int64_t next; at < end; at = next) {
        for (next = at + 1; next < length && (sorted[next] ^ sorted[at]) >> bits == 0;)
            next++;
        if (next == at + 1)
            order[at] = low_bits(sorted[at], bits);
        else
            settle_run(job, at, next);
    }
    return 0;
}

int keys_unpack(line values, const uint64_t *sorted, uint64_t *order, packing how,
                int64_t (*runs)[2], weave_options options) {
    keying job = {values, how, .out = order, .sorted = sorted, .runs = runs};
    int64_t pieces = pieces_in(values.length, PIECE);
    return run_pass("sorting: unpack", pieces, PIECE_NS, unpack, &job, options);
}
