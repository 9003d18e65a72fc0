/* Sleeping on a word with POSIX alone. These mean what platform.h's futex functions do. */
#ifndef WEAVE_FUTEX_PORTABLE_H
#define WEAVE_FUTEX_PORTABLE_H

#include "platform/platform.h"

void weave_portable_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns);
void weave_portable_wake_all(_Atomic uint32_t *word);

#endif
