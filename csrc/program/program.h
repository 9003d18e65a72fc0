/* Runs the programs that weavepy/compiler/program.py describes. Nothing here knows of Python.
 *
 * A program arrives as 64-bit integers, written by weavepy/compiler/call/link.py:
 *
 *     steps, undo steps, arena bytes, scratch bytes, and then for each step of both kinds
 *         rank, calls, words, nanoseconds for a tile as the bits of a double, flags
 *         grid[rank], kernels[calls], first word of each call[calls]
 *         values[words], bases[words], limits[words], moves[rank][words]
 *
 * A word is min(addresses[base] + value + sum(tile index * move), limit). A step without calls is a
 * guard, and its one word is the address of its flag. In place of a time it has the number of undo
 * steps, counted from the last, that run if it fails.
 *
 * The flags are 1 if the step is chained, 2 if the tiles along its last axis run in turn, and 4 if
 * its last word is the address of a byte, and it runs only if that is not zero.
 *
 * A program for many sizes has holes: pairs of a position in those integers, and the register of a
 * formula that fills it in each call. */
#ifndef WEAVE_PROGRAM_H
#define WEAVE_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Positions in a call's table of addresses. Parameters and outputs follow. */
enum { BASE_NONE, BASE_ARENA, BASE_SCRATCH, BASE_LITERALS, BASE_REGISTERS, BASE_OPERANDS };

/* A positive status is one more than the number of the guard step that failed. */
enum { PROGRAM_DONE = 0, PROGRAM_STOPPED = -1, PROGRAM_NO_MEMORY = -2 };

#define PROGRAM_MAX_RANK 64

typedef struct program program;

/* Copies `code` and `name`, but borrows `holes`. Returns NULL if memory runs out. */
program *program_create(const int64_t *code, size_t length, const int64_t *holes, size_t hole_count,
                        const char *name);
void program_destroy(program *self);

/* The 64-bit words of memory that `program_fill` needs. */
size_t program_filled_words(const program *self);
/* The program for one call, which lasts as long as `memory`. What it learns, `self` does. */
program *program_fill(program *self, const int64_t *registers, int64_t *memory);

/* Whether a run is so short, and so surely serial, that its caller may as well keep its locks. */
bool program_is_brief(const program *self);

/* The present estimate for one tile of a step, corrected by measurement. */
double program_tile_ns(const program *self, int64_t step);
int64_t program_step_count(const program *self);

/* Any number of threads may run one program at once. The caller fills `addresses` from
 * BASE_LITERALS on. `poll`, unless NULL, is called now and then on this thread, and stops the run
 * by returning PROGRAM_STOPPED. Nothing is written after this returns. */
int program_run(program *self, int64_t *addresses, int (*poll)(void *), void *poll_context);

#endif
