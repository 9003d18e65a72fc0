/* The programs and libraries that have run regions, and the mode of each. */
#ifndef WEAVE_OPENMP_MODULE_H
#define WEAVE_OPENMP_MODULE_H

#include "openmp/settings.h"

typedef void (*outlined_fn)(void *data);

/* A program or a shared library. */
typedef struct module {
    struct module *next;
    uintptr_t base;
    char *name;
    team_mode mode; /* never MODE_AUTO */
    const char *reason;
    _Atomic bool unloaded; /* other code may now lie at its addresses */
    /* Counted only for --stats: all regions, those of one member, and those of several members
     * that the calling thread ran alone. */
    _Atomic uint64_t regions, serial, alone;
} module;

module *module_of(const void *code);
module *newest_module(void);
void mark_unloaded_modules(void);

static inline bool module_is_loaded(module *module) {
    return !atomic_load_explicit(&module->unloaded, memory_order_relaxed);
}

#endif
