#include "program/blocks.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "platform/platform.h"

#define KEPT_BLOCKS 32
#define KEPT_BYTES ((size_t)256 << 20)
/* malloc recycles anything smaller without the kernel's help. */
#define SMALLEST_KEPT ((size_t)64 << 10)
#define LARGEST_SCRATCH ((size_t)8 << 20)
#define HUGE_PAGE ((size_t)2 << 20)

/* Lies just before each block. */
typedef struct header {
    void *allocation;
    size_t capacity;
} header;

/* Oldest first. */
static struct {
    pthread_mutex_t lock;
    void *blocks[KEPT_BLOCKS];
    int count;
    size_t bytes;
} kept = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local void *own_scratch;
/* Frees `own_scratch` when its thread ends. */
static pthread_key_t scratch_key;

static void lock(void) {
    pthread_mutex_lock(&kept.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&kept.lock);
}

/* On macOS a mutex counts its waiters, and those stay behind in the parent. */
static void renew_lock(void) {
    pthread_mutex_init(&kept.lock, NULL);
}

int blocks_initialise(void) {
    int error = pthread_key_create(&scratch_key, block_give);
    return error ? error : pthread_atfork(lock, unlock, renew_lock);
}

size_t block_capacity(const void *block) {
    return ((const header *)block)[-1].capacity;
}

static void *allocate(size_t size) {
    size_t alignment = size >= 2 * HUGE_PAGE ? HUGE_PAGE : BLOCK_ALIGNMENT;
    char *allocation = malloc(size + alignment + sizeof(header));
    if (!allocation)
        return NULL;
    char *block = allocation + sizeof(header);
    block += -(uintptr_t)block & (alignment - 1);
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE)
        madvise(block, size, MADV_HUGEPAGE);
#endif
    ((header *)block)[-1] = (header){allocation, size};
    return block;
}

static void release(void *block) {
    free(((header *)block)[-1].allocation);
}

/* The caller holds the lock. */
static void *remove_kept(int index) {
    void *block = kept.blocks[index];
    kept.count--;
    kept.bytes -= block_capacity(block);
    memmove(kept.blocks + index, kept.blocks + index + 1,
            (size_t)(kept.count - index) * sizeof(void *));
    return block;
}

/* The newest that fits closely, since it is the likeliest to be in cache. */
static void *reuse(size_t size) {
    void *block = NULL;
    lock();
    for (int index = kept.count - 1; index >= 0 && !block; index--) {
        size_t capacity = block_capacity(kept.blocks[index]);
        if (capacity >= size && capacity - size <= size / 4)
            block = remove_kept(index);
    }
    unlock();
    return block;
}

void *block_take(size_t size) {
    if (size > SIZE_MAX / 2)
        return NULL;
    void *block = size >= SMALLEST_KEPT ? reuse(size) : NULL;
    if (!block)
        block = allocate(size);
    if (!block && blocks_trim() > 0)
        block = allocate(size);
    return block;
}

void block_give(void *block) {
    if (!block)
        return;
    size_t capacity = block_capacity(block);
    if (capacity < SMALLEST_KEPT || capacity > KEPT_BYTES) {
        release(block);
        return;
    }
    void *evicted[KEPT_BLOCKS];
    int count = 0;
    lock();
    while (kept.count == KEPT_BLOCKS || kept.bytes + capacity > KEPT_BYTES)
        evicted[count++] = remove_kept(0);
    kept.blocks[kept.count++] = block;
    kept.bytes += capacity;
    unlock();
    while (count > 0)
        release(evicted[--count]);
}

size_t blocks_trim(void) {
    lock();
    size_t bytes = kept.bytes;
    while (kept.count > 0)
        release(remove_kept(kept.count - 1));
    unlock();
    return bytes;
}

void *scratch_take(size_t size) {
    void *scratch = own_scratch;
    if (WEAVE_LIKELY(scratch && block_capacity(scratch) >= size))
        return scratch;
    if (size > LARGEST_SCRATCH)
        return block_take(size);
    size_t rounded = 4096;
    while (rounded < size)
        rounded *= 2;
    void *grown = allocate(rounded);
    if (!grown)
        return NULL;
    if (pthread_setspecific(scratch_key, grown) != 0) {
        release(grown);
        return NULL;
    }
    if (scratch)
        release(scratch);
    return own_scratch = grown;
}

void scratch_give(void *scratch) {
    if (WEAVE_UNLIKELY(block_capacity(scratch) > LARGEST_SCRATCH))
        block_give(scratch);
}
