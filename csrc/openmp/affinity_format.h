/* Describing a member in the affinity format, such as "thread %0.4n is on %A". */
#ifndef WEAVE_OPENMP_AFFINITY_FORMAT_H
#define WEAVE_OPENMP_AFFINITY_FORMAT_H

#include "openmp/team.h"

/* Each of these returns a string that the caller frees. A `length` of 0 means the current format.
 */
char *affinity_get_format(void);
char *affinity_describe(const member *self, const char *format, size_t length);

void affinity_set_format(const char *format, size_t length);
void affinity_display(const member *self, const char *format, size_t length);
/* For OMP_DISPLAY_AFFINITY: displays the member unless this thread's last line was the same. */
void affinity_display_change(const member *self);

#endif
