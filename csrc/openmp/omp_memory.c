/* The routines for allocators. */
#include "openmp/allocator.h"
#include "openmp/routine.h"

ENTRY allocator_handle omp_init_allocator(uintptr_t space, int count,
                                          const allocator_trait *traits) {
    return allocator_create(space, count, traits);
}

ENTRY allocator_handle omp_init_allocator_(const uintptr_t *space, const int32_t *count,
                                           const allocator_trait *traits) {
    return allocator_create(*space, *count, traits);
}

ENTRY allocator_handle omp_init_allocator_8_(const uintptr_t *space, const int64_t *count,
                                             const allocator_trait *traits) {
    return allocator_create(*space, *count, traits);
}

ENTRY void omp_destroy_allocator(allocator_handle handle) {
    allocator_destroy(handle);
}

ENTRY void omp_destroy_allocator_(const allocator_handle *handle) {
    allocator_destroy(*handle);
}

ENTRY void omp_set_default_allocator(allocator_handle handle) {
    current_member()->allocator = handle ? handle : DEFAULT_ALLOCATOR;
}

ENTRY void omp_set_default_allocator_(const allocator_handle *handle) {
    omp_set_default_allocator(*handle);
}

QUERY(allocator_handle, omp_get_default_allocator) {
    return allocator_default(current_member());
}

ENTRY void *omp_alloc(size_t size, allocator_handle handle) {
    return allocator_alloc(handle, 1, size);
}

ENTRY void *omp_aligned_alloc(size_t alignment, size_t size, allocator_handle handle) {
    return allocator_alloc(handle, alignment, size);
}

ENTRY void *omp_calloc(size_t count, size_t size, allocator_handle handle) {
    return allocator_calloc(handle, 1, count, size);
}

ENTRY void *omp_aligned_calloc(size_t alignment, size_t count, size_t size,
                               allocator_handle handle) {
    return allocator_calloc(handle, alignment, count, size);
}

/* A block knows its allocator, so these two leave their last argument unread. */
ENTRY void *omp_realloc(void *memory, size_t size, allocator_handle handle) {
    return allocator_realloc(handle, memory, size);
}

ENTRY void omp_free(void *memory) {
    allocator_free(memory);
}
