#include "llvm/code.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__APPLE__) && defined(__aarch64__)
#define APPLE_SILICON
#include <libkern/OSCacheControl.h>
#include <pthread.h>
#endif

#define PRIVATE_MEMORY (MAP_PRIVATE | MAP_ANONYMOUS)

static void write_code(char *code, const char *image, size_t size, void *const *imports,
                       size_t count) {
    memcpy(code, image, size);
    for (size_t i = 0; i < count; i++) {
        char *stub_end = code + size - (count - 1 - i) * CODE_STUB_BYTES;
        memcpy(stub_end - sizeof *imports, &imports[i], sizeof *imports);
    }
}

static void clear_instruction_cache(char *code, size_t size) {
#ifdef APPLE_SILICON
    sys_icache_invalidate(code, size);
#else
    __builtin___clear_cache(code, code + size);
#endif
}

void *code_map(const char *image, size_t size, void *const *imports, size_t count) {
    char *code;
#ifdef APPLE_SILICON
    /* Each thread may either write such memory or run it. A hardened program that is not entitled
     * to it is refused here, and may yet be entitled to the usual way. */
    code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, PRIVATE_MEMORY | MAP_JIT, -1, 0);
    if (code != MAP_FAILED) {
        pthread_jit_write_protect_np(0);
        write_code(code, image, size, imports, count);
        pthread_jit_write_protect_np(1);
        clear_instruction_cache(code, size);
        return code;
    }
#endif
    code = mmap(NULL, size, PROT_READ | PROT_WRITE, PRIVATE_MEMORY, -1, 0);
    if (code == MAP_FAILED)
        return NULL;
    write_code(code, image, size, imports, count);
    clear_instruction_cache(code, size);
    if (mprotect(code, size, PROT_READ | PROT_EXEC) == 0)
        return code;
    int error = errno;
    munmap(code, size);
    errno = error;
    return NULL;
}

void code_unmap(void *code, size_t size) {
    munmap(code, size);
}
