#include "libclient/pmi/rebind.h"

#include "libclient/core/object_write.h"
#include "proto/base/maps.h"

#include <stdlib.h>
#include <string.h>

struct wanted {
    struct rebinding **list;
    size_t count;
};

struct tables {
    const struct dl_phdr_info *object;
    const Elf64_Dyn *dynamic;
    const Elf64_Sym *symbols;
    const char *names;
};

static uint64_t value_of(const struct tables *tables, int64_t tag)
{
    const Elf64_Dyn *entry = tables->dynamic;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* The dynamic linker adds the object's address only where it may write. */
static const void *address_of(const struct tables *tables, int64_t tag)
{
    uint64_t value = value_of(tables, tag), base = tables->object->dlpi_addr;
    return (const void *)(value != 0 && value < base ? base + value : value);
}

static bool find_tables(const struct dl_phdr_info *object, struct tables *tables)
{
    *tables = (struct tables){.object = object};
    for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_DYNAMIC)
            tables->dynamic = (const void *)(object->dlpi_addr + part->p_vaddr);
    return tables->dynamic && (tables->symbols = address_of(tables, DT_SYMTAB)) &&
           (tables->names = address_of(tables, DT_STRTAB));
}

/* In GNU's hash table, the last symbol ends the chain that begins last. */
static uint32_t count_symbols(const struct tables *tables)
{
    const uint32_t *old = address_of(tables, DT_HASH), *table = address_of(tables, DT_GNU_HASH);
    if (!table)
        return old ? old[1] : 0;
    uint32_t bucket_count = table[0], first = table[1], last = 0;
    const uint32_t *buckets = table + 4 + (size_t)2 * table[2], *chains = buckets + bucket_count;
    for (uint32_t i = 0; i < bucket_count; i++)
        last = buckets[i] > last ? buckets[i] : last;
    while (last != 0 && !(chains[last - first] & 1))
        last++;
    return last + 1;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(struct rebinding *const *)a)->name, (*(struct rebinding *const *)b)->name);
}

static struct rebinding *find(const struct wanted *wanted, const char *name)
{
    const struct rebinding *key = &(struct rebinding){.name = name};
    struct rebinding **found = starts_with(name + (name[0] == 'P'), "MPI")
                                   ? bsearch(&key, wanted->list, wanted->count, sizeof(void *), by_name)
                                   : NULL;
    return found ? *found : NULL;
}

/* The first definition is the one in use. Objects that come later find the replacement there. */
static int change_definitions(struct dl_phdr_info *object, size_t size, void *wanted)
{
    (void)size;
    struct tables tables;
    for (uint32_t i = 1, count = find_tables(object, &tables) ? count_symbols(&tables) : 0; i < count; i++) {
        const Elf64_Sym *symbol = &tables.symbols[i];
        struct rebinding *rebinding =
            symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC
                ? find(wanted, tables.names + symbol->st_name)
                : NULL;
        if (!rebinding || rebinding->original)
            continue;
        rebinding->original = (void *)(object->dlpi_addr + symbol->st_value);
        if (!object_write(object, (uintptr_t)&symbol->st_value,
                          (uintptr_t)rebinding->replacement - object->dlpi_addr))
            return -1;
    }
    return 0;
}

static bool change_slots(const struct tables *tables, int64_t tag, int64_t size_tag,
                         const struct wanted *wanted)
{
    const Elf64_Rela *list = address_of(tables, tag);
    for (size_t i = 0, count = list ? value_of(tables, size_tag) / sizeof(*list) : 0; i < count; i++) {
        uint64_t type = ELF64_R_TYPE(list[i].r_info);
        const struct rebinding *rebinding =
            type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT
                ? find(wanted, tables->names + tables->symbols[ELF64_R_SYM(list[i].r_info)].st_name)
                : NULL;
        if (rebinding && rebinding->original &&
            !object_write(tables->object, tables->object->dlpi_addr + list[i].r_offset,
                          (uintptr_t)rebinding->replacement))
            return false;
    }
    return true;
}

static int change_references(struct dl_phdr_info *object, size_t size, void *wanted)
{
    (void)size;
    struct tables tables;
    if (!find_tables(object, &tables))
        return 0;
    bool has_changed = change_slots(&tables, DT_JMPREL, DT_PLTRELSZ, wanted) &&
                       change_slots(&tables, DT_RELA, DT_RELASZ, wanted);
    return has_changed ? 0 : -1;
}

bool rebind_all(struct rebinding **list, size_t count)
{
    qsort(list, count, sizeof(void *), by_name);
    return dl_iterate_phdr(change_definitions, &(struct wanted){list, count}) == 0 &&
           dl_iterate_phdr(change_references, &(struct wanted){list, count}) == 0;
}
