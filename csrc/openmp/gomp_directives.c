/* gcc's entries for the allocate clause and the error directive. */

#include "openmp/abi.h"
#include "openmp/allocator.h"

ENTRY void *GOMP_alloc(size_t alignment, size_t size, allocator_handle handle) {
    return allocator_require(handle, alignment, size);
}

ENTRY void GOMP_free(void *memory) {
    allocator_free(memory);
}

/* A message from C has the length SIZE_MAX, and ends with a zero. */
ENTRY void GOMP_warning(const char *message, size_t length) {
    report_error_directive(message, length, false);
}

ENTRY void GOMP_error(const char *message, size_t length) {
    report_error_directive(message, length, true);
}
