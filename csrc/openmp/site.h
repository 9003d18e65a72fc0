/* What is known about each parallel construct, which the address of its code identifies. */
#ifndef WEAVE_OPENMP_SITE_H
#define WEAVE_OPENMP_SITE_H

#include "openmp/module.h"
#include "openmp/pace.h"

typedef struct site {
    struct site *next;
    const void *code;
    module *module;
    /* While this is positive, its members are taken to wait for one another. */
    _Atomic int needs_everyone;
    pairing pairing;
} site;

site *site_of(const void *code);

void site_note_stall(site *site);
void site_note_independence(site *site);

#endif
