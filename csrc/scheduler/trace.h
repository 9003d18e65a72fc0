/* Writes a profile in Chrome's trace format. docs/profiling.md describes the file. */
#ifndef WEAVE_TRACE_H
#define WEAVE_TRACE_H

#include <stdio.h>

#include "scheduler/profile.h"

/* Writes and closes `file`. Returns 0 or an errno value. */
int weave_write_trace(FILE *file, const weave_lane_log *lanes, const weave_summary *summary);

#endif
