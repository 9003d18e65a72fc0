/* Warnings, fatal errors and allocation that cannot fail. */
#ifndef WEAVE_OPENMP_FAILURE_H
#define WEAVE_OPENMP_FAILURE_H

#include <stddef.h>

void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The ABI has no way to report a lack of memory, so these end the process. */
void *allocate(size_t count, size_t size); /* zeroed */
void *allocate_aligned(size_t alignment, size_t size);
void *reallocate(void *memory, size_t count, size_t size);

#endif
