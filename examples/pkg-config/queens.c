/* Counts the ways to place ten queens, with an inline fork for each placement. */
#include <stdio.h>
#include <weave.h>

#define SIZE 10
#define FULL_ROW ((1u << SIZE) - 1)

typedef struct board {
    unsigned columns, left, right; /* the squares of the next row that are attacked */
    long solutions;
} board;

static int solve(void *context) {
    board *own = context, next[SIZE];
    weave_frame frames[SIZE];
    int count = 0, status = 0;
    own->solutions = own->columns == FULL_ROW;
    for (unsigned safe = FULL_ROW & ~(own->columns | own->left | own->right); safe; count++) {
        unsigned queen = safe & -safe;
        safe -= queen;
        next[count] =
            (board){own->columns | queen, (own->left | queen) << 1, (own->right | queen) >> 1, 0};
        weave_fork(&frames[count], solve, &next[count]); /* its join reports a failure too */
    }
    while (count--) {
        int joined = weave_fork_join(&frames[count]);
        status = status ? status : joined;
        own->solutions += next[count].solutions;
    }
    return status;
}

int main(void) {
    board empty = {0, 0, 0, 0};
    if (solve(&empty) != WEAVE_OK)
        return 1;
    printf("solutions %ld\n", empty.solutions);
}
