/* Puts a linked image of machine code into memory from which it can run. */
#ifndef WEAVE_LLVM_CODE_H
#define WEAVE_LLVM_CODE_H

#include <stddef.h>

/* An image ends with one stub for each function that it imports, as linker.py lays them out. */
#define CODE_STUB_BYTES 16

/* A copy of `image` that starts a page, with `imports[i]` in the last word of stub i. Returns NULL
 * and sets errno if the system refuses. */
void *code_map(const char *image, size_t size, void *const *imports, size_t count);

void code_unmap(void *code, size_t size);

#endif
