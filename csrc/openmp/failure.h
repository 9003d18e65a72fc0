/* Warnings, fatal errors and allocation that cannot fail. */
#ifndef WEAVE_OPENMP_FAILURE_H
#define WEAVE_OPENMP_FAILURE_H

#include <stdbool.h>
#include <stddef.h>

void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `message` may be NULL, and ends at a zero if that comes before `length`. */
void report_error_directive(const char *message, size_t length, bool fatal);

/* The ABI has no way to report a lack of memory, so these end the process. */
void *checked(void *memory);
void *allocate(size_t count, size_t size); /* zeroed */
void *allocate_aligned(size_t alignment, size_t size);
void *reallocate(void *memory, size_t count, size_t size);
char *copy_text(const char *text, size_t length);

#endif
