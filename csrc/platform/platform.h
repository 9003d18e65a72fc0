/* All that the scheduler needs from the operating system and the processor. */
#ifndef WEAVE_PLATFORM_H
#define WEAVE_PLATFORM_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "weave.h"

#if !(defined(__linux__) || defined(__APPLE__)) || !(defined(__x86_64__) || defined(__aarch64__))
#error "weavepy needs Linux or macOS, on x86-64 or 64-bit ARM."
#endif

#define WEAVE_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define WEAVE_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define WEAVE_INLINE inline __attribute__((always_inline))

/* For a variable that several files share: without it, each access first loads its address. */
#define WEAVE_HIDDEN __attribute__((visibility("hidden")))

/* Two 64-byte lines, since neighbouring lines are prefetched in pairs. */
#define WEAVE_LINE 128
#define WEAVE_FOREVER ((int64_t)-1)

/* Sleeps if *word == expected, until a wake or the timeout. May also return for no reason. */
WEAVE_API void weave_private_futex_wait(_Atomic uint32_t *word, uint32_t expected,
                                        int64_t timeout_ns);
/* Wakes at least `count` sleepers (INT_MAX for all). `word` is not read, and may be freed. */
WEAVE_API void weave_private_futex_wake(_Atomic uint32_t *word, int count);

/* Starts a detached thread on a stack of `stack_bytes` (0: at least 8 MiB). Returns 0 or an errno
 * value. It blocks no more signals than its creator: a program that it starts inherits its mask. */
WEAVE_API int weave_private_thread_start(void *(*function)(void *), void *argument,
                                         size_t stack_bytes);

/* Whether this is the process's first thread, or in a child the one that forked. */
WEAVE_API bool weave_private_is_main_thread(void);

/* These move a thread off a CPU, or the calling one onto a CPU, if its affinity allows, and leave
 * that as is. */
WEAVE_API void weave_private_move_off_cpu(int thread, int cpu);
WEAVE_API void weave_private_move_to_cpu(int cpu);

/* The monotonic clock. */
WEAVE_API uint64_t weave_private_now_ns(void);

#ifdef WEAVE_SIMULATED /* by tests/simulator, which has its own versions of this folder's files */
void weave_cpu_relax(void);
void *weave_address_for_others(void *local);
#else
/* Where other threads find one of this thread's local variables, for atomic loads and stores. */
static inline void *weave_address_for_others(void *local) {
    return local;
}

static inline void weave_cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}
#endif

/* The floating-point control bits: rounding, flush-to-zero and exception masks. */
#if defined(__x86_64__)
static inline uint32_t weave_float_mode(void) {
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    return (uint32_t)x87 << 16 | (__builtin_ia32_stmxcsr() & 0xffc0);
}

static inline void weave_set_float_mode(uint32_t mode) {
    uint16_t x87 = (uint16_t)(mode >> 16);
    __asm__ volatile("fldcw %0" : : "m"(x87));
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & 0x3f) | (mode & 0xffc0));
}
#else
static inline uint32_t weave_float_mode(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return (uint32_t)control;
}

static inline void weave_set_float_mode(uint32_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode));
}
#endif

/* ---- Not exported ---- */

/* The CPU time that the whole process has used. */
int64_t weave_process_cpu_ns(void);

/* A cheaper clock for pacing: its rate is only good to a few percent, and it may step. */
extern uint64_t weave_tick_scale; /* nanoseconds per tick, times 2^24 */
void weave_calibrate_ticks(void);

static inline uint64_t weave_ticks(void) {
#if defined(__x86_64__) && !defined(WEAVE_SIMULATED)
    return __builtin_ia32_rdtsc();
#else
    return weave_private_now_ns();
#endif
}

static inline int64_t weave_ticks_to_ns(uint64_t ticks) {
    return (int64_t)((unsigned __int128)ticks * weave_tick_scale >> 24);
}

static inline int64_t weave_rough_ns(void) {
    return weave_ticks_to_ns(weave_ticks());
}

/* How many CPUs the process may run on: those of its main thread and of the calling one. */
int weave_os_affinity(void);
#ifdef __APPLE__
#define WEAVE_WHICH_CPUS "online"
#else
#define WEAVE_WHICH_CPUS "in the affinity mask"
#endif
/* Lets the calling thread run on all of those, and returns how many they are. */
int weave_os_unpin(void);
/* The tightest cgroup CPU quota, in CPUs, or 0. `root` is put before every path that is read. */
double weave_os_quota(const char *root);
/* The lowest address of the calling thread's stack, and its size; both 0 if unknown. */
uintptr_t weave_os_stack_floor(size_t *size);
/* How often the calling thread has been made to leave its core; 0 if that is not known. */
int64_t weave_os_preemptions(void);
void weave_os_name_thread(const char *name);
/* The function that holds `code`, or else its file and offset. */
void weave_os_name_code(const void *code, char *name, size_t capacity);

#define WEAVE_NO_CPU (-1)

#define WEAVE_ANY_CACHE (-1)

/* Names a CPU's last cache by the first CPU that shares it; WEAVE_ANY_CACHE if that is not known.
 * It reads files, under `root`. */
int weave_os_cache_of(const char *root, int cpu);

/* The calling thread's number, and the CPU that it is on (or WEAVE_NO_CPU). */
int weave_os_thread(void);
int weave_os_cpu(void);
/* These take `cpu` out of a thread's affinity, if it is there and is not the only one, and say
 * whether they did. The thread itself puts it back with weave_os_allow_cpu. */
bool weave_os_exclude_cpu(int thread, int cpu);
bool weave_os_exclude_cpu_from_start(pthread_attr_t *attributes, int cpu);
void weave_os_allow_cpu(int cpu);
/* As weave_private_thread_start, but excludes `cpu`. `*excluded` is set before the thread runs. */
int weave_thread_start_apart(void *(*function)(void *), void *argument, size_t stack_bytes, int cpu,
                             bool *excluded);

#endif
