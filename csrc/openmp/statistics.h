/* The report of `weavepy run --stats`, which each process prints as it exits. */
#ifndef WEAVE_OPENMP_STATISTICS_H
#define WEAVE_OPENMP_STATISTICS_H

#include "openmp/site.h"

void statistics_count(site *site, int size, int run_by_caller);
void statistics_after_fork(void);

#endif
