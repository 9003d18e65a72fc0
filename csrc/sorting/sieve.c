#include "sorting/sieve.h"

#include <stdlib.h>

#include "sorting/words.h"

#define PIECE_WORDS 64
#define PIECE_BYTES (256 << 10)
#define PIECE_SWAPS 4096
#define MOST_AXES 64
/* Rough, and only to tell the pool which passes are too short to share. */
#define READ_NS_PER_BYTE 0.03
#define MOVE_NS_PER_BYTE 0.1

typedef struct marking {
    sieve *sieve;
    line values;
    const char *pivots; /* NULL for a mask */
} marking;

typedef struct moving {
    const sieve *sieve;
    char *to;
    const char *from;
    int64_t width, stride;
    unsigned wanted;
    int rank;
    const int64_t *shape;
} moving;

static int64_t piece_count(const sieve *self) {
    return pieces_in(self->length, 64 * self->piece_words);
}

static int64_t first_word(const sieve *self, int64_t piece) {
    return least(piece * self->piece_words, pieces_in(self->length, 64));
}

/* ---- Marking ---- */

/* The items of the last word, which may be fewer than 64, with zeros after them. */
static const char *padded(uint64_t spare[64], const char *data, int64_t bytes) {
    return memcpy(memset(spare, 0, 64 * sizeof *spare), data, bytes);
}

INLINE int mark_mask(int64_t start, int64_t stop, const marking *job, bool wide) {
    sieve *self = job->sieve;
    const char *mask = job->values.data;
    uint64_t spare[64], *marks = self->marks;
    int64_t whole = self->length / 64;
    for (int64_t piece = start; piece < stop; piece++) {
        int64_t count = 0;
        for (int64_t at = first_word(self, piece), end = first_word(self, piece + 1); at < end;
             at++) {
            const char *data = mask + 64 * at;
            marks[at] =
                word_nonzero(at < whole ? data : padded(spare, data, self->length % 64), wide);
            if (wide || marks[at])
                count += __builtin_popcountll(marks[at]);
        }
        self->places[piece] = count;
    }
    return 0;
}
TWO_BODIES(mark_mask)

INLINE int mark_values(int64_t start, int64_t stop, const marking *job, bool wide) {
    sieve *self = job->sieve;
    const element type = job->values.type;
    const int64_t width = width_of(type), buckets = self->buckets;
    uint64_t spare[64];
    bool negative_zero = false;
    for (int64_t piece = start; piece < stop; piece++) {
        int64_t counts[MOST_BUCKETS] = {0};
        for (int64_t at = first_word(self, piece), end = first_word(self, piece + 1); at < end;
             at++) {
            const char *data = job->values.data + 64 * at * width;
            uint64_t left = UINT64_MAX;
            if (at == self->length / 64) {
                data = padded(spare, data, self->length % 64 * width);
                left >>= 64 - self->length % 64;
            }
            negative_zero |= has_negative_zero(type, data);
            for (int64_t bucket = 0; bucket < buckets; bucket++) {
                uint64_t word = left;
                if (bucket < buckets - 1)
                    word &= word_below(type, data, job->pivots + bucket * width, wide);
                left &= ~word;
                self->marks[at * buckets + bucket] = word;
                counts[bucket] += __builtin_popcountll(word);
            }
        }
        memcpy(self->places + piece * buckets, counts, buckets * sizeof *counts);
    }
    if (negative_zero)
        self->negative_zero = true;
    return 0;
}
TWO_BODIES(mark_values)

static int mark(marking *job, int64_t buckets, int64_t piece_words, weave_body_fn body,
                weave_options options) {
    sieve *self = job->sieve;
    *self = (sieve){.length = job->values.length, .buckets = buckets, .piece_words = piece_words};
    int64_t words = pieces_in(self->length, 64), pieces = piece_count(self);
    self->marks = malloc((words + pieces + 1) * buckets * sizeof *self->marks);
    if (!self->marks)
        return WEAVE_NO_MEMORY;
    self->places = (int64_t *)self->marks + words * buckets;
    double piece_ns = READ_NS_PER_BYTE * 64 * piece_words * width_of(job->values.type) * buckets;
    int status = run_pass("sorting: mark", pieces, piece_ns, body, job, options);
    for (int64_t bucket = 0, total = 0; bucket < buckets && !status; bucket++) {
        for (int64_t piece = 0; piece < pieces; piece++) {
            int64_t *place = &self->places[piece * buckets + bucket], count = *place;
            *place = total;
            total += count;
        }
        self->bounds[bucket + 1] = self->places[pieces * buckets + bucket] = total;
    }
    return status;
}

int sieve_by_mask(sieve *self, const char *mask, int64_t length, int64_t width,
                  weave_options options) {
    int64_t piece_words = least(PIECE_WORDS, pieces_in(PIECE_BYTES / 64, width));
    marking job = {self, {mask, length, U8}, NULL};
    return mark(&job, 1, piece_words, BODY(mark_mask), options);
}

int sieve_by_pivots(sieve *self, line values, line pivots, weave_options options) {
    marking job = {self, values, pivots.data};
    return mark(&job, pivots.length + 1, PIECE_WORDS, BODY(mark_values), options);
}

void sieve_free(sieve *self) {
    free(self->marks);
}

/* ---- Moving ---- */

INLINE int copy_items(int64_t start, int64_t stop, const moving *job, bool wide) {
    const sieve *self = job->sieve;
    const int64_t buckets = self->buckets, width = job->width, stride = job->stride;
    const uint64_t *marks = self->marks;
    char *to[MOST_BUCKETS];
    for (int64_t bucket = 0; bucket < buckets; bucket++)
        to[bucket] = job->to + self->places[start * buckets + bucket] * width;
    for (int64_t piece = start; piece < stop; piece++) {
        if (buckets == 1 && self->places[piece] == self->places[piece + 1])
            continue;
        for (int64_t at = first_word(self, piece), end = first_word(self, piece + 1); at < end;
             at++) {
            uint64_t wanted = job->wanted;
            EACH_BIT(wanted, bucket) {
                uint64_t word = marks[at * buckets + bucket];
                if (word)
                    to[bucket] = word_copy(to[bucket], job->from + 64 * at * stride, word, width,
                                           stride, wide);
            }
        }
    }
    return 0;
}
TWO_BODIES(copy_items)

INLINE int number_items(int64_t start, int64_t stop, const moving *job, bool wide) {
    const sieve *self = job->sieve;
    char *to = job->to + self->places[start] * job->width;
    for (int64_t piece = start; piece < stop; piece++)
        if (self->places[piece] < self->places[piece + 1])
            for (int64_t at = first_word(self, piece), end = first_word(self, piece + 1); at < end;
                 at++)
                to = word_number(to, 64 * at, self->marks[at], wide);
    return 0;
}
TWO_BODIES(number_items)

static int locate_items(int64_t start, int64_t stop, void *context) {
    const moving *job = context;
    const sieve *self = job->sieve;
    const int last = job->rank - 1;
    const int64_t *shape = job->shape, row_length = shape[last];
    int64_t *to = (int64_t *)job->to + self->places[start] * job->rank;
    int64_t row[MOST_AXES] = {0}, row_start = 0;
    for (int64_t at = first_word(self, start), end = first_word(self, stop); at < end; at++) {
        uint64_t word = self->marks[at];
        EACH_BIT(word, bit) {
            int64_t column = 64 * at + bit - row_start;
            if (column >= row_length) {
                int64_t rows = column < 2 * row_length ? 1 : column / row_length;
                row_start += rows * row_length;
                column -= rows * row_length;
                row[last - 1] += rows;
                for (int axis = last - 1; axis > 0 && row[axis] >= shape[axis]; axis--) {
                    row[axis - 1] += row[axis] / shape[axis];
                    row[axis] %= shape[axis];
                }
            }
            *to++ = row[0];
            for (int axis = 1; axis < last; axis++)
                *to++ = row[axis];
            *to++ = column;
        }
    }
    return 0;
}

static int move(moving *job, weave_body_fn body, weave_options options) {
    const sieve *self = job->sieve;
    int64_t items = self->bounds[self->buckets], pieces = piece_count(self);
    if (items == 0 || !job->wanted)
        return 0;
    double ns = items * (0.2 + MOVE_NS_PER_BYTE * job->width) + self->length / 64.0;
    return run_pass("sorting: move", pieces, ns / pieces, body, job, options);
}

int sieve_copy(const sieve *self, char *to, const char *from, int64_t width, int64_t stride,
               unsigned wanted, weave_options options) {
    moving job = {self, to, from, width, stride, .wanted = wanted & ((1u << self->buckets) - 1)};
    return move(&job, BODY(copy_items), options);
}

int sieve_locate(const sieve *self, int64_t *to, int rank, const int64_t *shape,
                 weave_options options) {
    moving job = {self, (char *)to, .width = 8 * rank, .wanted = 1, .rank = rank, .shape = shape};
    return move(&job, rank == 1 ? BODY(number_items) : locate_items, options);
}

/* ---- Swapping: the nth item of bucket 1 changes places with the nth stray one of bucket 0 ---- */

typedef struct swapping {
    const sieve *sieve;
    char *items;
    int64_t width, strays;
} swapping;

/* Walks over the items of one of the two buckets. */
typedef struct cursor {
    const uint64_t *marks;
    int64_t at;
    uint64_t word;
} cursor;

INLINE int64_t next_item(cursor *self) {
    while (!self->word)
        self->word = self->marks[2 * ++self->at];
    int64_t item = 64 * self->at + __builtin_ctzll(self->word);
    self->word &= self->word - 1;
    return item;
}

/* Starts at the item that `sieve_copy` would put at `place`. */
static cursor seek(const sieve *self, int bucket, int64_t place) {
    int64_t piece = 0;
    for (int64_t beyond = piece_count(self); beyond - piece > 1;) {
        int64_t middle = (piece + beyond) / 2;
        *(self->places[2 * middle + bucket] <= place ? &piece : &beyond) = middle;
    }
    cursor found = {self->marks + bucket, first_word(self, piece), 0};
    int64_t ahead = place - self->places[2 * piece + bucket];
    for (int count; (count = __builtin_popcountll(found.marks[2 * found.at])) <= ahead; found.at++)
        ahead -= count;
    for (found.word = found.marks[2 * found.at]; ahead > 0; ahead--)
        next_item(&found);
    return found;
}

#define SWAP_EACH(width)                                                                           \
    case width:                                                                                    \
        for (char spare[width]; count > 0; count--) {                                              \
            char *a = items + next_item(&high) * width, *b = items + next_item(&low) * width;      \
            memcpy(spare, a, width);                                                               \
            memcpy(a, b, width);                                                                   \
            memcpy(b, spare, width);                                                               \
        }                                                                                          \
        break

static int swap_items(int64_t start, int64_t stop, void *context) {
    const swapping *job = context;
    char *items = job->items;
    int64_t first = start * PIECE_SWAPS, count = least(stop * PIECE_SWAPS, job->strays) - first;
    int64_t border = job->sieve->bounds[1];
    cursor high = seek(job->sieve, 1, border + first);
    cursor low = seek(job->sieve, 0, border - job->strays + first);
    switch (job->width) {
        SWAP_EACH(1);
        SWAP_EACH(2);
        SWAP_EACH(4);
        SWAP_EACH(8);
    }
    return 0;
}

int sieve_swap(const sieve *self, char *items, int64_t width, weave_options options) {
    int64_t border = self->bounds[1], piece = border / (64 * self->piece_words);
    swapping job = {self, items, width, self->places[2 * piece + 1] - border};
    for (int64_t at = first_word(self, piece); 64 * at < border; at++) {
        uint64_t before_border = UINT64_MAX >> (64 - least(border - 64 * at, 64));
        job.strays += __builtin_popcountll(self->marks[2 * at + 1] & before_border);
    }
    return run_pass("sorting: swap", pieces_in(job.strays, PIECE_SWAPS), 2 * PIECE_SWAPS,
                    swap_items, &job, options);
}
