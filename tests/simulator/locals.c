/* The executable's thread-local variables, which each fiber has its own copy of. */
#include <link.h>
#include <string.h>

#include "machine.h"

static char *locals, first_locals[SIM_LOCAL_BYTES];
static size_t local_bytes;

static int find_locals(struct dl_phdr_info *executable, size_t size, void *unused) {
    locals = executable->dlpi_tls_data;
    for (int i = 0; i < executable->dlpi_phnum; i++)
        if (executable->dlpi_phdr[i].p_type == PT_TLS)
            local_bytes = executable->dlpi_phdr[i].p_memsz;
    return 1;
}

void sim_init_locals(sim_thread *thread) {
    if (!locals) {
        dl_iterate_phdr(find_locals, NULL);
        SIM_CHECK(local_bytes <= SIM_LOCAL_BYTES);
        memcpy(first_locals, locals, local_bytes);
    }
    memcpy(thread->locals, first_locals, local_bytes);
}

void sim_save_locals(void) {
    memcpy(sim_self->locals, locals, local_bytes);
}

void sim_become(sim_thread *thread) {
    sim_self = thread;
    memcpy(locals, thread->locals, local_bytes);
}

bool sim_is_thread_local(const void *address) {
    return (uintptr_t)address - (uintptr_t)locals < local_bytes;
}

void *sim_saved_local(void *local) {
    return sim_self->locals + ((char *)local - locals);
}

void *sim_live_address(void *address) {
    uintptr_t offset = sim_self ? (uintptr_t)address - (uintptr_t)sim_self->locals : UINTPTR_MAX;
    return offset < local_bytes ? locals + offset : address;
}
