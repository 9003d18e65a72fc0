/* The routines for devices and leagues. The host is the only device. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "openmp/league.h"
#include "openmp/routine.h"
#include "openmp/task.h"

#define CONSTANT(name, value)                                                                      \
    QUERY(int, name) {                                                                             \
        return value;                                                                              \
    }

CONSTANT(omp_get_num_devices, 0)
CONSTANT(omp_get_initial_device, 0)
CONSTANT(omp_get_device_num, 0)
CONSTANT(omp_is_initial_device, 1)

SETTER(omp_set_default_device, device) {
    current_member()->task->controls.default_device = device < 0 ? 0 : device;
}

QUERY(int, omp_get_default_device) {
    return current_member()->task->controls.default_device;
}

/* ---- Leagues ---- */

QUERY(int, omp_get_num_teams) {
    return running_member ? running_member->team->group->team_count : 1;
}

QUERY(int, omp_get_team_num) {
    return running_member ? running_member->team->group->team_number : 0;
}

SETTER(omp_set_num_teams, count) {
    if (count >= 0)
        atomic_store_explicit(&chosen_team_count, count, memory_order_relaxed);
}

QUERY(int, omp_get_max_teams) {
    process();
    return league_default_count();
}

SETTER(omp_set_teams_thread_limit, limit) {
    if (limit >= 0)
        atomic_store_explicit(&chosen_teams_thread_limit, limit, memory_order_relaxed);
}

QUERY(int, omp_get_teams_thread_limit) {
    process();
    return league_default_thread_limit();
}

/* ---- Device memory ---- */

/* -1 is omp_initial_device. */
static bool is_host(int device) {
    return device == 0 || device == -1;
}

ENTRY void *omp_target_alloc(size_t size, int device) {
    return is_host(device) ? malloc(size) : NULL;
}

ENTRY void omp_target_free(void *memory, int device) {
    if (is_host(device))
        free(memory);
}

ENTRY int omp_target_is_present(const void *address, int device) {
    return !address || is_host(device);
}

ENTRY int omp_target_is_accessible(const void *address, size_t size, int device) {
    (void)address, (void)size;
    return is_host(device);
}

ENTRY void *omp_get_mapped_ptr(void *address, int device) {
    return is_host(device) ? address : NULL;
}

/* The host's memory cannot be associated with itself. */
ENTRY int omp_target_associate_ptr(void) {
    return EINVAL;
}

ENTRY int omp_target_disassociate_ptr(void) __attribute__((alias("omp_target_associate_ptr")));

ENTRY int omp_target_memcpy(char *to, const char *from, size_t bytes, size_t to_offset,
                            size_t from_offset, int to_device, int from_device) {
    if (!is_host(to_device) || !is_host(from_device))
        return EINVAL;
    if (bytes)
        memmove(to + to_offset, from + from_offset, bytes);
    return 0;
}

static size_t slice_bytes(size_t element, int rank, const size_t *shape) {
    for (int axis = 1; axis < rank; axis++)
        element *= shape[axis];
    return element;
}

/* With neither array, it gives the highest rank that it takes. */
ENTRY int omp_target_memcpy_rect(char *to, const char *from, size_t element, int rank,
                                 const size_t *volume, const size_t *to_offsets,
                                 const size_t *from_offsets, const size_t *to_shape,
                                 const size_t *from_shape, int to_device, int from_device) {
    if (!to && !from)
        return INT_MAX;
    if (!to || !from || rank < 1 || !is_host(to_device) || !is_host(from_device))
        return EINVAL;
    size_t to_slice = slice_bytes(element, rank, to_shape),
           from_slice = slice_bytes(element, rank, from_shape);
    to += *to_offsets * to_slice;
    from += *from_offsets * from_slice;
    if (rank == 1)
        memmove(to, from, *volume * element);
    for (size_t i = 0; rank > 1 && i < *volume; i++)
        omp_target_memcpy_rect(to + i * to_slice, from + i * from_slice, element, rank - 1,
                               volume + 1, to_offsets + 1, from_offsets + 1, to_shape + 1,
                               from_shape + 1, 0, 0);
    return 0;
}

/* These copy at once. Depend objects differ between the compilers, so if there are any, the copy
 * waits for all of its earlier siblings. */
ENTRY int omp_target_memcpy_async(char *to, const char *from, size_t bytes, size_t to_offset,
                                  size_t from_offset, int to_device, int from_device,
                                  int dependences) {
    if (dependences)
        taskwait(current_member());
    return omp_target_memcpy(to, from, bytes, to_offset, from_offset, to_device, from_device);
}

ENTRY int omp_target_memcpy_rect_async(char *to, const char *from, size_t element, int rank,
                                       const size_t *volume, const size_t *to_offsets,
                                       const size_t *from_offsets, const size_t *to_shape,
                                       const size_t *from_shape, int to_device, int from_device,
                                       int dependences) {
    if (dependences)
        taskwait(current_member());
    return omp_target_memcpy_rect(to, from, element, rank, volume, to_offsets, from_offsets,
                                  to_shape, from_shape, to_device, from_device);
}
