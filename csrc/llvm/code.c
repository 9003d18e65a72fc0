#include "llvm/code.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

void *code_map(const char *image, size_t size, void *const *imports, size_t count) {
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return NULL;
    memcpy(code, image, size);
    for (size_t i = 0; i < count; i++) {
        char *stub_end = code + size - (count - 1 - i) * CODE_STUB_BYTES;
        memcpy(stub_end - sizeof *imports, &imports[i], sizeof *imports);
    }
    __builtin___clear_cache(code, code + size);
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
