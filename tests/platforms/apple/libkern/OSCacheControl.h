/* Stands in for Apple's header, and for the rest of what csrc/llvm/code.c uses on Apple's CPUs.
 *
 * MAP_JIT memory is either writable or executable, at first executable. With NO_MAP_JIT in the
 * environment it is refused, as it is to a hardened program without the entitlement. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MAP_JIT 0x800

static void *jit_memory;
static size_t jit_bytes;

static void pthread_jit_write_protect_np(int enabled) {
    if (mprotect(jit_memory, jit_bytes, PROT_READ | (enabled ? PROT_EXEC : PROT_WRITE)) != 0)
        abort();
}

static void *apple_mmap(void *place, size_t size, int access, int flags, int file, off_t offset) {
    if (!(flags & MAP_JIT) && !(access & PROT_WRITE && access & PROT_EXEC))
        return mmap(place, size, access, flags, file, offset);
    if (!(flags & MAP_JIT) || getenv("NO_MAP_JIT")) {
        errno = EPERM;
        return MAP_FAILED;
    }
    jit_bytes = size;
    return jit_memory = mmap(place, size, PROT_READ | PROT_EXEC, flags & ~MAP_JIT, file, offset);
}

static int apple_mprotect(void *start, size_t size, int access) {
    errno = EACCES;
    return start == jit_memory ? -1 : mprotect(start, size, access);
}

static void sys_icache_invalidate(void *start, size_t size) {
    __builtin___clear_cache(start, (char *)start + size);
}

#define mmap apple_mmap
#define mprotect apple_mprotect
