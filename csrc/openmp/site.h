/* What is known about each parallel construct, which its outlined function identifies. */
#ifndef WEAVE_OPENMP_SITE_H
#define WEAVE_OPENMP_SITE_H

#include "openmp/settings.h"

typedef void (*outlined_fn)(void *data);

/* A program or a shared library. */
typedef struct module {
    struct module *next;
    uintptr_t base;
    char *name;
    team_mode mode; /* never MODE_AUTO */
    const char *reason;
    /* Counted only for --stats: all regions, those of one member, and those of several members
     * that the calling thread ran alone. */
    _Atomic uint64_t regions, serial, alone;
} module;

typedef struct site {
    struct site *next;
    outlined_fn function;
    module *module;
    /* While this is positive, its members are taken to wait for one another. */
    _Atomic int needs_everyone;
} site;

site *site_of(outlined_fn function);
module *module_of(outlined_fn function);
module *newest_module(void);

void site_note_stall(site *site);
void site_note_independence(site *site);

void statistics_count(site *site, int size, int run_by_caller);
void statistics_after_fork(void);

#endif
