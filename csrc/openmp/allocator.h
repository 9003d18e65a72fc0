/* Memory allocators. Every memory space is the host's ordinary memory. */
#ifndef WEAVE_OPENMP_ALLOCATOR_H
#define WEAVE_OPENMP_ALLOCATOR_H

#include "openmp/team.h"

/* An omp_allocator_handle_t: 0 for the default, a small number for a predefined one, or a pointer.
 */
typedef uintptr_t allocator_handle;

/* An omp_alloctrait_t. */
typedef struct allocator_trait {
    int key;
    uintptr_t value;
} allocator_trait;

/* Returns 0 if a trait is invalid or cannot be honoured. */
allocator_handle allocator_create(uintptr_t space, int64_t count, const allocator_trait *traits);
void allocator_destroy(allocator_handle handle);
allocator_handle allocator_default(const member *self);

/* These return NULL for a size of 0, and when the allocator's fallback says so. */
void *allocator_alloc(allocator_handle handle, size_t alignment, size_t size);
void *allocator_calloc(allocator_handle handle, size_t alignment, size_t count, size_t size);
/* Here a handle of 0 stands for the one that gave `memory`. */
void *allocator_realloc(allocator_handle handle, void *memory, size_t size);
/* For the allocate clause and directive, which have no way to fail. */
void *allocator_require(allocator_handle handle, size_t alignment, size_t size);
void allocator_free(void *memory);

#endif
