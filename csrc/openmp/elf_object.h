/* Reads the dynamic symbols of loaded programs and libraries.
 *
 * dlsym would take the loader's main lock, which a thread that waits for us may hold: a library's
 * constructor can run a region. dl_iterate_phdr takes only the lock on the list. */
#ifndef WEAVE_OPENMP_ELF_OBJECT_H
#define WEAVE_OPENMP_ELF_OBJECT_H

#include <link.h>
#include <stdbool.h>

typedef struct dl_phdr_info elf_object;

/* A symbol that an object leaves to the loader to find. */
typedef struct elf_reference {
    const char *name;
    bool thread_local_data, also_defined;
    size_t index; /* in the object's symbol table */
    const void
        *place; /* the word in which the loader puts its address, perhaps at the first call */
} elf_reference;

/* The file's path, or the program's name. */
const char *elf_path(const elf_object *object);
const ElfW(Phdr) * elf_segment(const elf_object *object, ElfW(Word) type);
bool elf_holds(const elf_object *object, uintptr_t address);
/* Whether `text` is in the object's read-only segments. */
bool elf_contains(const elf_object *object, const char *text);

/* Calls `visit` for each reference until it returns true, and says whether it did. */
bool elf_find_reference(const elf_object *object,
                        bool (*visit)(const elf_reference *, void *context), void *context);
/* A DT_SONAME or DT_NEEDED, after skipping so many of its kind, or NULL. */
const char *elf_dynamic_name(const elf_object *object, ElfW(Sxword) tag, int skipped);
/* The version that a symbol of the object has or asks for, or NULL. */
const char *elf_version(const elf_object *object, size_t index);
/* Whether the object can satisfy a reference. `version` may be NULL. */
bool elf_defines(const elf_object *object, const char *name, const char *version);

/* The thread-local data of all that is loaded, which glibc takes out of a new thread's stack. */
size_t elf_thread_local_bytes(void);

#endif
