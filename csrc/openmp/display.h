/* The report of OMP_DISPLAY_ENV and omp_display_env. */
#ifndef WEAVE_OPENMP_DISPLAY_H
#define WEAVE_OPENMP_DISPLAY_H

/* The settings must have been read. */
void display_environment(void);

#endif
