#include "openmp/failure.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "openmp/arithmetic.h"

static void report(const char *format, va_list arguments) {
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "weavepy: %s\n", message);
}

void warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
    abort();
}

void report_error_directive(const char *message, size_t length, bool fatal) {
    int shown = message ? (int)smaller(length, INT_MAX) : 0;
    warn("%serror directive encountered%s%.*s", fatal ? "fatal " : "", shown ? ": " : "", shown,
         shown ? message : "");
    if (fatal)
        exit(EXIT_FAILURE);
}

void *checked(void *memory) {
    if (!memory)
        fail("the OpenMP runtime is out of memory");
    return memory;
}

void *allocate(size_t count, size_t size) {
    return checked(calloc(count ? count : 1, size));
}

void *allocate_aligned(size_t alignment, size_t size) {
    return checked(aligned_alloc(alignment, divide_up(size ? size : 1, alignment) * alignment));
}

void *reallocate(void *memory, size_t count, size_t size) {
    return checked(reallocarray(memory, count, size));
}

char *copy_text(const char *text, size_t length) {
    return checked(strndup(text, length));
}
