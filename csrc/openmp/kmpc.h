/* What the parts of the front end for LLVM's and Intel's ABI share.
 *
 * Nearly every entry begins with a source location and the caller's global number. Neither is
 * needed: the thread knows its member. */
#ifndef WEAVE_OPENMP_KMPC_H
#define WEAVE_OPENMP_KMPC_H

#include "openmp/abi.h"
#include "openmp/thread.h"

#define CALLER const void *location __attribute__((unused)), GLOBAL_NUMBER
#define GLOBAL_NUMBER int32_t global_number __attribute__((unused))

/* Different for each thread of the process. */
int32_t kmpc_global_number(void);

#endif
