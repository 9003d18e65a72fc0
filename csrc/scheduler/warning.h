/* Telling the user of a problem that does not stop the work. */
#ifndef WEAVE_WARNING_H
#define WEAVE_WARNING_H

#include "platform/platform.h"

/* Sends warnings to `handler` in place of stderr. Any thread may call it, with static text. */
WEAVE_API void weave_private_on_warning(void (*handler)(const char *message));

void weave_warn(const char *message);
void weave_warn_of_thread_failure(void);

#endif
