#include "openmp/elf_object.h"

#include <errno.h>
#include <string.h>

/* The top bit of a version's number says that it is not the default. */
#define VERSION_NUMBER 0x7fff

const char *elf_path(const elf_object *object) {
    return *object->dlpi_name ? object->dlpi_name : program_invocation_name;
}

const ElfW(Phdr) * elf_segment(const elf_object *object, ElfW(Word) type) {
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    return NULL;
}

bool elf_holds(const elf_object *object, uintptr_t address) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        if (part->p_type == PT_LOAD &&
            address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz)
            return true;
    }
    return false;
}

bool elf_contains(const elf_object *object, const char *text) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        if (part->p_type == PT_LOAD && (part->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem((const char *)(object->dlpi_addr + part->p_vaddr), part->p_filesz, text,
                   strlen(text)))
            return true;
    }
    return false;
}

static const ElfW(Dyn) * dynamic_entry(const elf_object *object, ElfW(Sxword) tag, int skipped) {
    const ElfW(Phdr) *dynamic = elf_segment(object, PT_DYNAMIC);
    if (dynamic)
        for (const ElfW(Dyn) *entry = (const void *)(object->dlpi_addr + dynamic->p_vaddr);
             entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag && skipped-- == 0)
                return entry;
    return NULL;
}

static uintptr_t dynamic_value(const elf_object *object, ElfW(Sxword) tag) {
    const ElfW(Dyn) *entry = dynamic_entry(object, tag, 0);
    return entry ? entry->d_un.d_val : 0;
}

static const void *dynamic_table(const elf_object *object, ElfW(Sxword) tag) {
    uintptr_t address = dynamic_value(object, tag);
    /* Some loaders relocate these entries in place, and some do not. */
    return (const void *)(address && address < object->dlpi_addr ? object->dlpi_addr + address
                                                                 : address);
}

bool elf_find_reference(const elf_object *object,
                        bool (*visit)(const elf_reference *, void *context), void *context) {
    /* Each table, its size, and how many of its first entries name no symbol. */
    const struct {
        const ElfW(Rela) * relocations;
        size_t bytes, unnamed;
    } tables[] = {
        {dynamic_table(object, DT_RELA), dynamic_value(object, DT_RELASZ),
         dynamic_value(object, DT_RELACOUNT)},
        {dynamic_table(object, DT_JMPREL), dynamic_value(object, DT_PLTRELSZ), 0},
    };
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    for (int table = 0; table < 2; table++)
        for (size_t i = tables[table].unnamed; i < tables[table].bytes / sizeof(ElfW(Rela)); i++) {
            const ElfW(Rela) *relocation = &tables[table].relocations[i];
            size_t index = ELF64_R_SYM(relocation->r_info);
            elf_reference reference = {
                .name = names + symbols[index].st_name,
                .thread_local_data = ELF64_ST_TYPE(symbols[index].st_info) == STT_TLS,
                .also_defined = symbols[index].st_shndx != SHN_UNDEF,
                .index = index,
                .place = (const void *)(object->dlpi_addr + relocation->r_offset),
            };
            if (index && visit(&reference, context))
                return true;
        }
    return false;
}

const char *elf_dynamic_name(const elf_object *object, ElfW(Sxword) tag, int skipped) {
    const ElfW(Dyn) *entry = dynamic_entry(object, tag, skipped);
    return entry ? (const char *)dynamic_table(object, DT_STRTAB) + entry->d_un.d_val : NULL;
}

/* The version tables are lists, linked by offsets. */
static const void *follow(const void *entry, size_t offset) {
    return offset ? (const char *)entry + offset : NULL;
}

const char *elf_version(const elf_object *object, size_t index) {
    const ElfW(Versym) *numbers = dynamic_table(object, DT_VERSYM);
    int number = numbers ? numbers[index] & VERSION_NUMBER : VER_NDX_GLOBAL;
    if (number <= VER_NDX_GLOBAL)
        return NULL;
    const char *names = dynamic_table(object, DT_STRTAB);
    for (const ElfW(Verdef) *own = dynamic_table(object, DT_VERDEF); own;
         own = follow(own, own->vd_next))
        if (own->vd_ndx == number)
            return names + ((const ElfW(Verdaux) *)follow(own, own->vd_aux))->vda_name;
    for (const ElfW(Verneed) *file = dynamic_table(object, DT_VERNEED); file;
         file = follow(file, file->vn_next))
        for (const ElfW(Vernaux) *need = follow(file, file->vn_aux); need;
             need = follow(need, need->vna_next))
            if ((need->vna_other & VERSION_NUMBER) == number)
                return names + need->vna_name;
    return NULL;
}

static bool satisfies(const elf_object *object, size_t index, const char *name,
                      const char *version) {
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)dynamic_table(object, DT_SYMTAB) + index;
    const char *names = dynamic_table(object, DT_STRTAB);
    if (symbol->st_shndx == SHN_UNDEF || strcmp(names + symbol->st_name, name) != 0)
        return false;
    const char *own = version ? elf_version(object, index) : NULL;
    return !own || strcmp(own, version) == 0;
}

bool elf_defines(const elf_object *object, const char *name, const char *version) {
    const struct {
        uint32_t buckets, first_symbol, filter_words, filter_shift;
        ElfW(Addr) filter[];
    } *table = dynamic_table(object, DT_GNU_HASH);
    if (!table) {
        /* The older kind of table is rare. Its second word counts the symbols. */
        const Elf_Symndx *older = dynamic_table(object, DT_HASH);
        for (size_t index = 0; older && index < older[1]; index++)
            if (satisfies(object, index, name, version))
                return true;
        return false;
    }
    uint32_t hash = 5381;
    for (const char *each = name; *each; each++)
        hash = 33 * hash + (unsigned char)*each;
    const uint32_t *buckets = (const void *)&table->filter[table->filter_words];
    const uint32_t *chains = buckets + table->buckets;
    /* The lowest bit marks the end of a chain. */
    for (size_t index = table->buckets ? buckets[hash % table->buckets] : 0; index;
         index = chains[index - table->first_symbol] & 1 ? 0 : index + 1)
        if (satisfies(object, index, name, version))
            return true;
    return false;
}

static int add_thread_local_bytes(elf_object *object, size_t size, void *total) {
    (void)size;
    const ElfW(Phdr) *data = elf_segment(object, PT_TLS);
    *(size_t *)total += data ? data->p_memsz + data->p_align : 0;
    return 0;
}

size_t elf_thread_local_bytes(void) {
    size_t total = 0;
    dl_iterate_phdr(add_thread_local_bytes, &total);
    return total;
}
