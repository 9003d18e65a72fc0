/* Names for code addresses. Loop bodies and OpenMP regions are local functions as a rule, which
 * dladdr does not know, so this also reads the file's full symbol table. */
#include "platform/platform.h"

#ifdef __linux__
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool within(size_t size, uint64_t offset, uint64_t length) {
    return offset <= size && length <= size - offset;
}

static bool search_image(const char *image, size_t size, uintptr_t address, char *name,
                         size_t capacity) {
    const ElfW(Ehdr) *header = (const void *)image;
    if (size < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        !within(size, header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr))))
        return false;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB || table->sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *strings = &sections[table->sh_link];
        if (!within(size, table->sh_offset, table->sh_size) ||
            !within(size, strings->sh_offset, strings->sh_size))
            continue;
        const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
            const ElfW(Sym) *symbol = &symbols[i];
            if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC ||
                address - symbol->st_value >= symbol->st_size ||
                symbol->st_name >= strings->sh_size)
                continue;
            size_t longest = strings->sh_size - symbol->st_name;
            snprintf(name, capacity, "%.*s", (int)(longest < capacity ? longest : capacity),
                     image + strings->sh_offset + symbol->st_name);
            return true;
        }
    }
    return false;
}

static bool search_file(const char *path, uintptr_t address, char *name, size_t capacity) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status;
    size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED)
        return false;
    bool found = search_image(image, size, address, name, capacity);
    munmap(image, size);
    return found;
}

typedef struct holder {
    uintptr_t address; /* in memory, and once found in the file */
    const char *path;
} holder;

static int find_holder(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    holder *found = context;
    uintptr_t address = found->address - object->dlpi_addr;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz) {
            bool is_program = (uintptr_t)object->dlpi_phdr == getauxval(AT_PHDR);
            *found = (holder){address, is_program ? "/proc/self/exe" : object->dlpi_name};
            return 1;
        }
    }
    return 0;
}

void weave_os_name_code(const void *code, char *name, size_t capacity) {
    Dl_info info;
    holder found = {.address = (uintptr_t)code};
    if (!dladdr(code, &info) || !dl_iterate_phdr(find_holder, &found)) {
        snprintf(name, capacity, "%p", code);
    } else if (info.dli_sname) {
        snprintf(name, capacity, "%s", info.dli_sname);
    } else if (!search_file(found.path, found.address, name, capacity)) {
        const char *slash = strrchr(info.dli_fname, '/');
        snprintf(name, capacity, "%s+0x%zx", slash ? slash + 1 : info.dli_fname,
                 (size_t)found.address);
    }
}
#endif
