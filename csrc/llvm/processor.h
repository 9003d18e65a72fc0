/* Tells one kind of CPU from another without LLVM. */
#ifndef WEAVE_LLVM_PROCESSOR_H
#define WEAVE_LLVM_PROCESSOR_H

#include <stddef.h>
#include <stdint.h>

#define PROCESSOR_WORDS 64

/* Writes numbers that are equal only for CPUs that run the same code, and returns their count. */
size_t processor_identity(uint64_t words[PROCESSOR_WORDS]);

#endif
