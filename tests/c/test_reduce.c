#include "harness.h"
#include "scheduler/reduce.h"

/* The hash tells any two trees apart: combining is neither associative nor commutative. */
typedef struct subtree {
    int64_t start, stop;
    uint64_t hash;
} subtree;

static int make_leaf(int64_t start, int64_t stop, void *partial, void *context) {
    CHECK_EQUAL((uintptr_t)partial % 16, 0);
    *(subtree *)partial = (subtree){start, stop, (uint64_t)start * 31 + (uint64_t)stop};
    return 0;
}

static int join_subtrees(void *left_partial, const void *right_partial, void *context) {
    subtree *left = left_partial;
    const subtree *right = right_partial;
    CHECK_EQUAL(left->stop, right->start);
    left->stop = right->stop;
    left->hash = (left->hash ^ left->hash >> 29) * 0x9e3779b97f4a7c15u + right->hash;
    return 0;
}

static const weave_reducer hashing = {sizeof(subtree), make_leaf, join_subtrees};

/* The promised tree: the left part has the largest power of two of leaves that leaves some over. */
static subtree reduce_serially(int64_t start, int64_t stop, int64_t leaf) {
    _Alignas(16) subtree left;
    if (stop - start <= leaf) {
        make_leaf(start, stop, &left, NULL);
        return left;
    }
    int64_t half = leaf;
    while (half < stop - start - half)
        half *= 2;
    left = reduce_serially(start, start + half, leaf);
    subtree right = reduce_serially(start + half, stop, leaf);
    join_subtrees(&left, &right, NULL);
    return left;
}

static void check_tree(int64_t start, int64_t count, int64_t grain, size_t size) {
    weave_reducer reducer = {size, make_leaf, join_subtrees};
    subtree *result = calloc(1, size);
    CHECK_EQUAL(weave_reduce(start, start + count, &reducer, result, NULL,
                             &(weave_options){.grain = grain}),
                WEAVE_OK);
    subtree expected =
        reduce_serially(start, start + count, grain ? grain : weave_private_leaf_size(count));
    CHECK(memcmp(result, &expected, sizeof expected) == 0);
    free(result);
}

TEST(a_reduction_has_the_same_tree_on_every_pool) {
    uint64_t seed = 5;
    FOR_ROUNDS (200)
        check_tree(draw(&seed, 99) - 50, draw(&seed, (int64_t)2 << draw(&seed, 14)) + 1,
                   draw(&seed, 2) * draw(&seed, 9), sizeof(subtree));
    check_tree(0, 4097, 1, sizeof(subtree));
    check_tree(0, 20000, 1, 2001);
    check_tree(0, INT64_MAX, 0, sizeof(subtree));
    check_tree(0, INT64_MAX, INT64_MAX / 9000, sizeof(subtree));
    check_tree(0, 9, INT64_MAX, sizeof(subtree));
}

static int meet_in_leaf(int64_t start, int64_t stop, void *partial, void *all) {
    return meet(all) | make_leaf(start, stop, partial, NULL);
}

TEST(leaves_run_on_every_thread) {
    weave_reducer reducer = {sizeof(subtree), meet_in_leaf, join_subtrees};
    subtree result;
    meeting all = {.expected = threads};
    CHECK_EQUAL(weave_reduce(0, threads, &reducer, &result, &all, ONE_BY_ONE), WEAVE_OK);
}

static int fail_in_last_leaf(int64_t start, int64_t stop, void *partial, void *count) {
    return stop == *(int64_t *)count ? FAILURE : make_leaf(start, stop, partial, NULL);
}

static int fail_to_combine(void *left, const void *right, void *context) {
    return FAILURE;
}

TEST(a_failed_or_empty_reduction_leaves_the_result_alone) {
    const weave_reducer failing[] = {{sizeof(subtree), fail_in_last_leaf, join_subtrees},
                                     {sizeof(subtree), make_leaf, fail_to_combine}};
    subtree result = {.hash = 99};
    for (int i = 0; i < LENGTH(failing); i++)
        for (int64_t count = 2; count <= 20000; count *= 100)
            CHECK_EQUAL(weave_reduce(0, count, &failing[i], &result, &count, ONE_BY_ONE), FAILURE);
    CHECK_EQUAL(weave_reduce(3, 3, &hashing, &result, NULL, NULL), WEAVE_OK);
    CHECK_EQUAL(result.hash, 99);
}

TEST_ONCE(a_reduction_refuses_bad_arguments) {
    const weave_reducer bad[] = {{0, make_leaf, join_subtrees},
                                 {SIZE_MAX, make_leaf, join_subtrees},
                                 {sizeof(subtree), NULL, join_subtrees},
                                 {sizeof(subtree), make_leaf, NULL}};
    subtree result;
    for (int i = 0; i < LENGTH(bad); i++)
        CHECK_EQUAL(weave_reduce(0, 9, &bad[i], &result, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_reduce(0, 9, NULL, &result, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_reduce(0, 9, &hashing, NULL, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_reduce(INT64_MIN, 9, &hashing, &result, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_reduce(0, 9, &hashing, &result, NULL, &(weave_options){.grain = -1}),
                WEAVE_INVALID);
    weave_reducer vast = {SIZE_MAX / 2, make_leaf, join_subtrees};
    CHECK_EQUAL(weave_reduce(0, 9, &vast, &result, NULL, NULL), WEAVE_NO_MEMORY);
}
