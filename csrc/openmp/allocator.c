#include "openmp/allocator.h"

#include <stdlib.h>
#include <string.h>

#include "openmp/thread.h"

/* Both compilers' headers give the keys and the values these numbers. */
enum { SYNC_HINT = 1, ALIGNMENT, ACCESS, POOL_SIZE, FALLBACK, FALLBACK_DATA, PINNED, PARTITION };
enum {
    CONTENDED = 3,
    PRIVATE = 6,
    ALL,
    CGROUP = 10,
    TO_DEFAULT,
    TO_NULL,
    TO_ABORT,
    TO_ALLOCATOR,
    ENVIRONMENT,
    INTERLEAVED = 18,
    ALL_DEVICES
};
#define DEFAULT_VALUE UINTPTR_MAX
#define LAST_SPACE 5
/* Newer versions of LLVM's header give the default space this number. */
#define LLVM_DEFAULT_SPACE 99
/* No object has so low an address. */
#define PREDEFINED_BELOW 4096

typedef struct allocator {
    size_t alignment, pool_size;
    uintptr_t fallback;
    allocator_handle next;
    _Atomic size_t used;
} allocator;

/* What comes just before each block. */
typedef struct header {
    _Alignas(max_align_t) void *start;
    size_t size;
    allocator_handle owner;
} header;

static const allocator plain = {.alignment = 1, .pool_size = SIZE_MAX, .fallback = TO_DEFAULT};

static bool is_power_of_two(size_t number) {
    return number && !(number & (number - 1));
}

static bool apply_trait(allocator *made, int key, uintptr_t value) {
    bool usual = value == DEFAULT_VALUE;
    switch (key) {
    case ALIGNMENT:
        return is_power_of_two(made->alignment = usual ? plain.alignment : value);
    case POOL_SIZE:
        made->pool_size = value;
        return true;
    case FALLBACK:
        made->fallback = usual ? plain.fallback : value;
        return made->fallback >= TO_DEFAULT && made->fallback <= TO_ALLOCATOR;
    case FALLBACK_DATA:
        made->next = usual ? 0 : value;
        return true;
    case PINNED:
        return usual || !value;
    case SYNC_HINT:
        return usual || (value >= CONTENDED && value <= PRIVATE);
    case ACCESS:
        return usual || (value >= ALL && value <= CGROUP) || value == ALL_DEVICES;
    case PARTITION:
        return usual || (value >= ENVIRONMENT && value <= INTERLEAVED);
    default:
        return false;
    }
}

allocator_handle allocator_create(uintptr_t space, int64_t count, const allocator_trait *traits) {
    allocator *made = memcpy(allocate(1, sizeof *made), &plain, sizeof plain);
    bool valid = space <= LAST_SPACE || space == LLVM_DEFAULT_SPACE;
    for (int64_t i = 0; valid && i < count; i++)
        valid = apply_trait(made, traits[i].key, traits[i].value);
    if (valid && (made->fallback != TO_ALLOCATOR || made->next))
        return (allocator_handle)made;
    free(made);
    return 0;
}

static allocator *custom(allocator_handle handle) {
    return handle < PREDEFINED_BELOW ? NULL : (allocator *)handle;
}

void allocator_destroy(allocator_handle handle) {
    free(custom(handle));
}

allocator_handle allocator_default(const member *self) {
    while (self && !self->allocator)
        self = self->team->setting.parent;
    return self ? self->allocator : settings.allocator;
}

static bool reserve(allocator *pool, size_t size) {
    if (!pool || pool->pool_size == SIZE_MAX)
        return true;
    size_t used = atomic_load_explicit(&pool->used, memory_order_relaxed);
    do
        if (used > pool->pool_size || size > pool->pool_size - used)
            return false;
    while (!atomic_compare_exchange_weak_explicit(&pool->used, &used, used + size,
                                                  memory_order_relaxed, memory_order_relaxed));
    return true;
}

static void unreserve(allocator *pool, size_t size) {
    if (pool && pool->pool_size != SIZE_MAX)
        atomic_fetch_sub_explicit(&pool->used, size, memory_order_relaxed);
}

static void *try_alloc(allocator_handle handle, size_t alignment, size_t size) {
    size_t extra = sizeof(header) + alignment - _Alignof(header);
    if (extra > PTRDIFF_MAX || size > PTRDIFF_MAX - extra || !reserve(custom(handle), size))
        return NULL;
    char *start = malloc(extra + size);
    if (!start) {
        unreserve(custom(handle), size);
        return NULL;
    }
    header *block = (header *)((uintptr_t)(start + extra) & -alignment);
    block[-1] = (header){start, size, handle};
    return block;
}

void *allocator_alloc(allocator_handle handle, size_t alignment, size_t size) {
    if (!size || !is_power_of_two(alignment))
        return NULL;
    handle = handle ? handle : allocator_default(current_member());
    for (alignment = larger(alignment, _Alignof(header));;) {
        const allocator *traits = custom(handle) ? custom(handle) : &plain;
        alignment = larger(alignment, traits->alignment);
        void *memory = try_alloc(handle, alignment, size);
        if (memory || traits == &plain || traits->fallback == TO_NULL)
            return memory;
        if (traits->fallback == TO_ABORT)
            fail("an OpenMP allocator whose fallback is abort_fb has no room for %zu bytes", size);
        handle = traits->fallback == TO_ALLOCATOR ? traits->next : DEFAULT_ALLOCATOR;
    }
}

void *allocator_calloc(allocator_handle handle, size_t alignment, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        bytes = SIZE_MAX;
    void *memory = allocator_alloc(handle, alignment, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *allocator_realloc(allocator_handle handle, void *memory, size_t size) {
    if (!memory)
        return allocator_alloc(handle, 1, size);
    header *old = (header *)memory - 1;
    /* The old block does not count against its pool while the new one is sought. */
    allocator *pool = custom(old->owner);
    unreserve(pool, old->size);
    void *moved = allocator_alloc(handle ? handle : old->owner, 1, size);
    if (moved)
        memcpy(moved, memory, smaller(size, old->size));
    if (moved || !size)
        free(old->start);
    else if (pool && pool->pool_size != SIZE_MAX)
        atomic_fetch_add_explicit(&pool->used, old->size, memory_order_relaxed);
    return moved;
}

void *allocator_require(allocator_handle handle, size_t alignment, size_t size) {
    void *memory = allocator_alloc(handle, alignment, size);
    if (!memory && size)
        fail("an OpenMP allocator has no room for a variable of %zu bytes", size);
    return memory;
}

void allocator_free(void *memory) {
    if (!memory)
        return;
    header *block = (header *)memory - 1;
    unreserve(custom(block->owner), block->size);
    free(block->start);
}
