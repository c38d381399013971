#include "ckptd/store/packs.h"

#include "ckptd/store/hash_avx2.h"
#include "ckptd/store/parity.h"
#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

void chunk_hash(const void *pages, size_t bytes, uint64_t hash[2])
{
    if (__builtin_cpu_supports("avx2")) {
        hash_with_avx2(pages, bytes, hash);
        return;
    }
    XXH128_hash_t value = XXH3_128bits(pages, bytes);
    hash[0] = value.low64;
    hash[1] = value.high64;
}

void pack_name(char name[PART_NAME_MAX], struct pack_id id)
{
    snprintf(name, PART_NAME_MAX, "%06u-%u.pack", id.generation, id.first_rank);
}

bool pack_id_of(const char *name, struct pack_id *id)
{
    char *dash, canonical[PART_NAME_MAX];
    id->generation = (uint32_t)strtoul(name, &dash, 10);
    id->first_rank = *dash == '-' ? (uint32_t)strtoul(dash + 1, NULL, 10) : 0;
    pack_name(canonical, *id);
    return strcmp(name, canonical) == 0;
}

void pack_path(char path[PATH_MAX], const char *directory, struct pack_id id)
{
    char name[PART_NAME_MAX];
    pack_name(name, id);
    snprintf(path, PATH_MAX, "%s/" STORE_PACKS "/%s", directory, name);
}

int pack_create(const char *directory, struct pack_id id, char path[PATH_MAX], struct reason *why)
{
    pack_path(path, directory, id);
    unlink(path); /* an attempt that was abandoned may have had this number */
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? fail_errno(why, "cannot make %s", path) : fd;
}

int pack_open(const char *directory, struct pack_id id, char path[PATH_MAX], struct reason *why)
{
    pack_path(path, directory, id);
    return part_open(path, why);
}

int pack_version(int fd, bool *is_damaged)
{
    struct pack_header header = {0};
    bool is_read = pread(fd, &header, sizeof(header), 0) == sizeof(header);
    *is_damaged = !is_read || header.magic != PACK_MAGIC || header.version < PACK_VERSION_OLDEST ||
                  header.version > PACK_VERSION;
    if (*is_damaged && (parity_rebuild(fd, 0, sizeof(header), &header) < 0 || header.magic != PACK_MAGIC ||
                        header.version != PACK_VERSION))
        return 0;
    return (int)header.version;
}

int pack_check(const char *directory, struct pack_id id, uint64_t bytes, struct reason *why)
{
    char path[PATH_MAX];
    int fd = pack_open(directory, id, path, why);
    if (fd < 0)
        return fd;
    int version = pack_version(fd, &(bool){false});
    off_t length = lseek(fd, 0, SEEK_END);
    close(fd);
    if ((uint64_t)length != bytes)
        return fail(why, -EBADMSG, "%s has %ld bytes, and should have %lu", path, length, bytes);
    return version > 0 ? 0 : fail(why, -EBADMSG, "%s has a damaged header", path);
}

static int is_pack(const struct dirent *entry)
{
    return pack_id_of(entry->d_name, &(struct pack_id){0});
}

static int compare_with_entry(const void *name, const void *entry)
{
    return strverscmp(name, (*(struct dirent *const *)entry)->d_name);
}

/* Marks those that it needs. If it cannot be read, that may be any that are not newer. */
static void mark(const char *directory, uint32_t generation, struct dirent **entries, size_t count,
                 bool *is_needed)
{
    struct manifest manifest;
    if (store_read_manifest(directory, generation, &manifest, &(struct reason){""}) < 0) {
        struct pack_id id;
        for (size_t i = 0; i < count; i++)
            is_needed[i] |= pack_id_of(entries[i]->d_name, &id) && id.generation <= generation;
        return;
    }
    for (size_t i = 0; i < manifest.part_count; i++) {
        struct dirent **found =
            bsearch(manifest.parts[i].name, entries, count, sizeof(void *), compare_with_entry);
        if (found)
            is_needed[found - entries] = true;
    }
    manifest_free(&manifest);
}

void packs_sweep(const char *directory)
{
    char packs[PATH_MAX], path[PATH_MAX];
    snprintf(packs, sizeof(packs), "%s/" STORE_PACKS, directory);
    struct dirent **entries;
    int count = scandir(packs, &entries, is_pack, versionsort);
    if (count < 0)
        return;
    uint32_t *generations;
    ssize_t generation_count = store_list(directory, &generations, &(struct reason){""});
    bool *is_needed = generation_count < 0 ? NULL : calloc((size_t)count + 1, sizeof(*is_needed));
    for (ssize_t i = 0; is_needed && count > 0 && i < generation_count; i++)
        mark(directory, generations[i], entries, (size_t)count, is_needed);
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof(path), "%s/%s", packs, entries[i]->d_name);
        if (is_needed && !is_needed[i])
            unlink(path);
        free(entries[i]);
    }
    free(is_needed);
    free(generations);
    free(entries);
    if (generation_count == 0)
        rmdir(packs);
}
