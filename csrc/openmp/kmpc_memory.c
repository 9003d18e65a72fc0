/* LLVM's entries for the allocate clause and directive, and the kmp_malloc family. */

#include "openmp/allocator.h"
#include "openmp/kmpc.h"

ENTRY void *__kmpc_alloc(GLOBAL_NUMBER, size_t size, allocator_handle handle) {
    return allocator_alloc(handle, 1, size);
}

ENTRY void *__kmpc_aligned_alloc(GLOBAL_NUMBER, size_t alignment, size_t size,
                                 allocator_handle handle) {
    return allocator_alloc(handle, alignment, size);
}

ENTRY void __kmpc_free(GLOBAL_NUMBER, void *memory) {
    allocator_free(memory);
}

ENTRY allocator_handle __kmpc_init_allocator(GLOBAL_NUMBER, uintptr_t space, int count,
                                             const allocator_trait *traits) {
    return allocator_create(space, count, traits);
}

ENTRY void __kmpc_destroy_allocator(GLOBAL_NUMBER, allocator_handle handle) {
    allocator_destroy(handle);
}

/* Fortran passes its arguments by reference. */
#define KMP_MEMORY(name, reference)                                                                \
    ENTRY void *name(malloc)(size_t reference size) {                                              \
        return allocator_alloc(DEFAULT_ALLOCATOR, 1, reference size);                              \
    }                                                                                              \
    ENTRY void *name(aligned_malloc)(size_t reference size, size_t reference alignment) {          \
        return allocator_alloc(DEFAULT_ALLOCATOR, reference alignment, reference size);            \
    }                                                                                              \
    ENTRY void *name(calloc)(size_t reference count, size_t reference size) {                      \
        return allocator_calloc(DEFAULT_ALLOCATOR, 1, reference count, reference size);            \
    }                                                                                              \
    ENTRY void *name(realloc)(void *reference memory, size_t reference size) {                     \
        return allocator_realloc(DEFAULT_ALLOCATOR, reference memory, reference size);             \
    }                                                                                              \
    ENTRY void name(free)(void *reference memory) {                                                \
        allocator_free(reference memory);                                                          \
    }

#define IN_C(name) kmp_##name
#define IN_INTEL_C(name) kmpc_##name
#define IN_FORTRAN(name) kmp_##name##_

KMP_MEMORY(IN_C, )
KMP_MEMORY(IN_INTEL_C, )
KMP_MEMORY(IN_FORTRAN, *)
