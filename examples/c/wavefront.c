/* Heat spreading along a rod, with no barrier between time steps.
 *
 * Each step is a loop over blocks of the rod. A block may take its next step as soon as it and its
 * two neighbours have taken this one, so the work moves through time as a wavefront. */
#include <stdio.h>
#include <stdlib.h>

#include <weave.h>

#define BLOCKS 16
#define BLOCK_CELLS 4096
#define CELLS (BLOCKS * BLOCK_CELLS)
#define STEPS 200

/* Two copies suffice: whoever read a block's old values is a neighbour, and has finished. */
static double rods[2][CELLS + 2];

static int diffuse(int64_t first_block, int64_t end_block, void *context) {
    const double *from = context;
    double *to = rods[from == rods[0]];
    for (int64_t i = first_block * BLOCK_CELLS + 1; i <= end_block * BLOCK_CELLS; i++)
        to[i] = from[i] + 0.25 * (from[i - 1] - 2 * from[i] + from[i + 1]);
    return 0;
}

static int spawn_steps(void *context) {
    (void)context;
    weave_task *tasks[2][BLOCKS];
    weave_window previous = {.count = 0, .behind = 1, .ahead = 1};
    int status = WEAVE_OK;
    for (int step = 0; status == WEAVE_OK && step <= STEPS; step++) {
        if (step < STEPS)
            status = weave_spawn_each(BLOCKS, diffuse, rods[step % 2], &previous, tasks[step % 2]);
        for (int64_t block = 0; block < previous.count; block++)
            weave_release(previous.tasks[block]);
        previous.tasks = tasks[step % 2];
        previous.count = BLOCKS;
    }
    return status;
}

int main(void) {
    for (int i = 0; i < CELLS; i++)
        rods[0][i + 1] = i % 1000;
    if (weave_scope(spawn_steps, NULL) != WEAVE_OK) /* the scope waits for all of them */
        return EXIT_FAILURE;
    double squares = 0;
    for (int i = 1; i <= CELLS; i++)
        squares += rods[STEPS % 2][i] * rods[STEPS % 2][i];
    printf("squares %.17g\n", squares);
    return EXIT_SUCCESS;
}
