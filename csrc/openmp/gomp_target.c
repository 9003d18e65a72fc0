/* gcc's entries for target and teams. With no device, they run on the host, and maps do nothing. */
#include <string.h>

#include "openmp/abi.h"
#include "openmp/gomp_depend.h"
#include "openmp/league.h"
#include "openmp/task.h"
#include "openmp/thread.h"

#define NOWAIT 1
/* A map's kind is in its low byte, and the logarithm of its alignment in the high one. */
#define MAP_FIRSTPRIVATE 12
/* The device number for a false if clause. */
#define HOST_FALLBACK (-2)
#define DEFAULT_DEVICE (-1)

/* The data of a target task. Copies of its firstprivate variables follow. */
typedef struct target {
    outlined_fn function;
    unsigned thread_limit;
    void *addresses[];
} target;

static member *check_device(int device) {
    member *self = current_member();
    if (device == DEFAULT_DEVICE)
        device = self->task->controls.default_device;
    if (settings.must_offload && device != HOST_FALLBACK && device != 0)
        fail("OMP_TARGET_OFFLOAD is mandatory, but weavepy has no device %d", device);
    return self;
}

/* Each argument has a device, a flag and a name in its low 16 bits. Its value is above them, or if
 * the flag is set, in the next word. */
static unsigned find_thread_limit(void **arguments) {
    enum { DEVICE = 0x7f, VALUE_FOLLOWS = 0x80, NAME = 0xff00, THREAD_LIMIT = 0x200 };
    while (arguments && *arguments) {
        intptr_t word = (intptr_t)*arguments++;
        intptr_t value = word & VALUE_FOLLOWS ? (intptr_t)*arguments++ : word >> 16;
        if ((word & (DEVICE | NAME)) == THREAD_LIMIT && value > 0)
            return (unsigned)smaller(value, UINT32_MAX);
    }
    return 0;
}

static size_t alignment_of(unsigned short kind) {
    return (size_t)1 << (kind >> 8);
}

static void run_target(void *data) {
    target *region = data;
    league_run_target(region->function, region->addresses, region->thread_limit);
}

ENTRY void GOMP_target_ext(int device, outlined_fn function, size_t count, void **addresses,
                           const size_t *sizes, const unsigned short *kinds, unsigned flags,
                           void **depend, void **arguments) {
    member *self = check_device(device);
    size_t bytes = sizeof(target) + count * sizeof(void *);
    for (size_t i = 0; i < count; i++)
        if ((kinds[i] & 0xff) == MAP_FIRSTPRIVATE)
            bytes += sizes[i] + alignment_of(kinds[i]);
    task *child = task_new(self, false, bytes, _Alignof(target));
    target *region = child->data;
    region->function = child->code = function;
    region->thread_limit = find_thread_limit(arguments);
    char *copy = (char *)&region->addresses[count];
    for (size_t i = 0; i < count; i++) {
        region->addresses[i] = addresses[i];
        /* An optional argument that is absent has no address. */
        if ((kinds[i] & 0xff) == MAP_FIRSTPRIVATE && addresses[i]) {
            copy += -(uintptr_t)copy % alignment_of(kinds[i]);
            region->addresses[i] = memcpy(copy, addresses[i], sizes[i]);
            copy += sizes[i];
        }
    }
    child->function = run_target;
    task_submit(self, child, flags & NOWAIT, GOMP_DEPENDENCES(depend));
}

/* There is nothing to move, but the construct still orders other tasks. */
ENTRY void GOMP_target_update_ext(int device, size_t count, void **addresses, const size_t *sizes,
                                  const unsigned short *kinds, unsigned flags, void **depend) {
    (void)count, (void)addresses, (void)sizes, (void)kinds;
    member *self = check_device(device);
    if (depend)
        task_submit_empty(self, flags & NOWAIT, GOMP_DEPENDENCES(depend));
}

ALIAS(GOMP_target_enter_exit_data, GOMP_target_update_ext);

ENTRY void GOMP_target_data_ext(int device) {
    check_device(device);
}

ENTRY void GOMP_target_end_data(void) {}

ENTRY void GOMP_teams_reg(outlined_fn function, void *data, unsigned count, unsigned thread_limit) {
    league_run_teams(function, data, count, thread_limit);
}

/* The compiler runs the body for as long as this returns true. */
ENTRY bool GOMP_teams4(unsigned fewest, unsigned most, unsigned thread_limit, bool first) {
    (void)most;
    if (first)
        league_begin(current_member(), fewest, thread_limit);
    return first || league_next(running_member);
}

/* ---- Programs that also hold code for a device ---- */

ENTRY void GOMP_offload_register(void) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set_explicit(&warned, memory_order_relaxed))
        warn("this program has code for an accelerator, but its target regions will run on the "
             "host");
}

ENTRY void GOMP_offload_register_ver(void) __attribute__((alias("GOMP_offload_register")));
ENTRY void GOMP_offload_unregister(void) {}
ENTRY void GOMP_offload_unregister_ver(void) {}

/* ---- The forms of gcc 4.9 and 5, and for teams, up to 11 ---- */

ENTRY void GOMP_target(int device, outlined_fn function, const void *unused, size_t count,
                       void **addresses) {
    (void)unused, (void)count;
    check_device(device);
    league_run_target(function, addresses, 0);
}

ENTRY void GOMP_target_data(int device) __attribute__((alias("GOMP_target_data_ext")));
ENTRY void GOMP_target_update(int device) __attribute__((alias("GOMP_target_data_ext")));

/* The compiler runs the body once, so the league has one team. */
ENTRY void GOMP_teams(unsigned count, unsigned thread_limit) {
    (void)count;
    league_begin(current_member(), 1, thread_limit);
}
