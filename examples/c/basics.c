/* A loop, a reduction and recursive tasks. */
#include <stdio.h>
#include <stdlib.h>

#include <weave.h>

#define COUNT 1000000
#define SERIAL_BELOW 2000

/* ---- A loop fills an array ---- */

static int fill(int64_t start, int64_t stop, void *context) {
    double *values = context;
    for (int64_t i = start; i < stop; i++)
        values[i] = 1 / (double)(i * 7919 % COUNT + 1);
    return 0;
}

/* ---- A reduction sums it, to the same bits on any number of threads ---- */

static int sum_leaf(int64_t start, int64_t stop, void *partial, void *context) {
    const double *values = context;
    double sum = 0;
    for (int64_t i = start; i < stop; i++)
        sum += values[i];
    *(double *)partial = sum;
    return 0;
}

static int add(void *left, const void *right, void *context) {
    (void)context;
    *(double *)left += *(const double *)right;
    return 0;
}

/* ---- Tasks sort it ---- */

typedef struct span {
    double *values;
    size_t count;
} span;

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Hoare's partition. Returns the size of the lower part. */
static size_t partition(double *values, size_t count) {
    double pivot = values[(count - 1) / 2];
    for (size_t low = 0, high = count - 1;; low++, high--) {
        while (values[low] < pivot)
            low++;
        while (values[high] > pivot)
            high--;
        if (low >= high)
            return high + 1;
        double moved = values[low];
        values[low] = values[high];
        values[high] = moved;
    }
}

static int quicksort(void *context) {
    const span *all = context;
    if (all->count < SERIAL_BELOW) {
        qsort(all->values, all->count, sizeof(double), compare);
        return 0;
    }
    size_t split = partition(all->values, all->count);
    span lower = {all->values, split}, upper = {all->values + split, all->count - split};
    weave_task *task = weave_spawn(quicksort, &lower);
    if (!task)
        return WEAVE_NO_MEMORY;
    int own = quicksort(&upper);
    int other = weave_join(task); /* even after a failure, since the task uses this frame */
    return own ? own : other;
}

int main(void) {
    static double values[COUNT];
    double sum;
    weave_reducer summing = {sizeof sum, sum_leaf, add};
    if (weave_for(0, COUNT, fill, values, NULL) != WEAVE_OK ||
        weave_reduce(0, COUNT, &summing, &sum, values, NULL) != WEAVE_OK ||
        quicksort(&(span){values, COUNT}) != WEAVE_OK)
        return EXIT_FAILURE;
    printf("sum %.17g\nmedian %.17g\n", sum, values[COUNT / 2]);
    return EXIT_SUCCESS;
}
