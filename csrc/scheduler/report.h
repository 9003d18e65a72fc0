/* Ending a profile: on request, or at exit for a process that has WEAVEPY_PROFILE set. */
#ifndef WEAVE_REPORT_H
#define WEAVE_REPORT_H

#include "scheduler/profile.h"

#define WEAVE_SUMMARY_BYTES 320

/* Stops, and writes the trace to `path`. Returns 0 or an errno value. */
WEAVE_API int weave_private_profile_stop(const char *path, weave_summary *summary);
/* Three lines for people to read. */
WEAVE_API void weave_private_describe_profile(const weave_summary *summary,
                                              char text[WEAVE_SUMMARY_BYTES]);

#endif
