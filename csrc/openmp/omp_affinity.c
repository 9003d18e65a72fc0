/* The routines for places and for the affinity format. */
#include <stdlib.h>
#include <string.h>

#include "openmp/affinity.h"
#include "openmp/affinity_format.h"
#include "openmp/routine.h"

QUERY(int, omp_get_num_procs) {
    process();
    return affinity_count_processors();
}

QUERY(int, omp_get_proc_bind) {
    return (int)(running_member ? policy_within(&running_member->team->setting) : policy_at(0));
}

QUERY(int, omp_get_num_places) {
    return places()->count;
}

static partition own_partition(void) {
    return places()->count ? partition_of(current_member()) : (partition){.place = -1};
}

QUERY(int, omp_get_place_num) {
    return own_partition().place;
}

QUERY(int, omp_get_partition_num_places) {
    return own_partition().count;
}

static cpu_set_t cpus_of(int64_t place) {
    return place >= 0 && place < places()->count ? places()->cpus[place] : (cpu_set_t){0};
}

LOOKUP(omp_get_place_num_procs, place) {
    cpu_set_t cpus = cpus_of(place);
    return CPU_COUNT(&cpus);
}

#define LISTS(suffix, integer, reference)                                                          \
    ENTRY void omp_get_place_proc_ids##suffix(integer reference place, integer *numbers) {         \
        cpu_set_t cpus = cpus_of(reference place);                                                 \
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)                                                \
            if (CPU_ISSET(cpu, &cpus))                                                             \
                *numbers++ = cpu;                                                                  \
    }                                                                                              \
    ENTRY void omp_get_partition_place_nums##suffix(integer *numbers) {                            \
        partition own = own_partition();                                                           \
        for (int i = 0; i < own.count; i++)                                                        \
            numbers[i] = own.first + i;                                                            \
    }

LISTS(, int, )
LISTS(_, int32_t, *)
LISTS(_8_, int64_t, *)

/* ---- The format. Fortran's strings have their lengths after the other arguments. ---- */

/* Both of these free `text`, and return its whole length. */
static size_t give_to_c(char *text, char *buffer, size_t room) {
    size_t length = strlen(text);
    if (buffer && room) {
        size_t given = smaller(length, room - 1);
        memcpy(buffer, text, given);
        buffer[given] = '\0';
    }
    free(text);
    return length;
}

static int32_t give_to_fortran(char *text, char *buffer, size_t room) {
    size_t length = strlen(text);
    if (room)
        memcpy(memset(buffer, ' ', room), text, smaller(length, room));
    free(text);
    return narrow((int64_t)length);
}

static size_t length_of(const char *format) {
    return format ? strlen(format) : 0;
}

ENTRY void omp_set_affinity_format_(const char *format, size_t length) {
    process();
    affinity_set_format(format, length);
}

ENTRY void omp_set_affinity_format(const char *format) {
    omp_set_affinity_format_(format ? format : "", length_of(format));
}

ENTRY size_t omp_get_affinity_format(char *buffer, size_t room) {
    process();
    return give_to_c(affinity_get_format(), buffer, room);
}

ENTRY int32_t omp_get_affinity_format_(char *buffer, size_t room) {
    process();
    return give_to_fortran(affinity_get_format(), buffer, room);
}

ENTRY void omp_display_affinity(const char *format) {
    affinity_display(current_member(), format, length_of(format));
}

ENTRY void omp_display_affinity_(const char *format, size_t length) {
    affinity_display(current_member(), format, length);
}

ENTRY size_t omp_capture_affinity(char *buffer, size_t room, const char *format) {
    return give_to_c(affinity_describe(current_member(), format, length_of(format)), buffer, room);
}

ENTRY int32_t omp_capture_affinity_(char *buffer, const char *format, size_t room, size_t length) {
    return give_to_fortran(affinity_describe(current_member(), format, length), buffer, room);
}

/* LLVM's omp.h renames these. */
ALIAS(ompc_set_affinity_format, omp_set_affinity_format);
ALIAS(ompc_get_affinity_format, omp_get_affinity_format);
ALIAS(ompc_display_affinity, omp_display_affinity);
ALIAS(ompc_capture_affinity, omp_capture_affinity);
