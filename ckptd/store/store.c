#include "ckptd/store/store.h"

#include "ckptd/store/mirror.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/part.h"
#include "proto/base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "gen-"

const char *store_bucket_of(const char *directory)
{
    const char *found = strstr(directory, STORE_BUCKETS);
    return found ? found + strlen(STORE_BUCKETS) : NULL;
}

int store_path(char path[PATH_MAX], const char *directory, uint32_t generation, const char *name,
               struct reason *why)
{
    if (snprintf(path, PATH_MAX, "%s/" PREFIX "%06u/%s", directory, generation, name) >= PATH_MAX)
        return fail(why, -ENAMETOOLONG, "the checkpoint directory's path is too long");
    return 0;
}

int store_make_directories(const char *directory, struct reason *why)
{
    char path[PATH_MAX];
    copy_text(path, sizeof(path), directory);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    return mkdir(path, 0700) < 0 && errno != EEXIST
               ? fail_errno(why, "cannot make the directory %s", directory)
               : 0;
}

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

uint32_t store_generation_of(const char *name)
{
    uint64_t number;
    char canonical[32];
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0 ||
        !parse_unsigned(name + strlen(PREFIX), 10, INT32_MAX - 1, &number))
        return 0;
    snprintf(canonical, sizeof(canonical), PREFIX "%06lu", number);
    return strcmp(canonical, name) == 0 ? (uint32_t)number : 0;
}

/* In doubt it is, so that an unreadable generation is reported and not swept away. */
bool store_has(const char *directory, uint32_t generation)
{
    char path[PATH_MAX];
    struct reason ignored;
    return store_path(path, directory, generation, STORE_MANIFEST, &ignored) < 0 || access(path, F_OK) == 0 ||
           errno != ENOENT;
}

static int compare_generations(const void *a, const void *b)
{
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

enum which {
    COMMITTED = 1,
    UNCOMMITTED = 2
};

static ssize_t list(const char *directory, unsigned which, uint32_t **generations, struct reason *why)
{
    struct dirent **entries;
    *generations = NULL;
    int entry_count = scandir(directory, &entries, is_entry, NULL);
    if (entry_count < 0)
        return fail_errno(why, "cannot read %s", directory);
    ssize_t count = 0;
    *generations = calloc((size_t)entry_count + 1, sizeof(**generations));
    for (int i = 0; i < entry_count; i++) {
        uint32_t generation = store_generation_of(entries[i]->d_name);
        if (*generations && generation != 0 &&
            (which & (store_has(directory, generation) ? COMMITTED : UNCOMMITTED)))
            (*generations)[count++] = generation;
        free(entries[i]);
    }
    free(entries);
    if (!*generations)
        return fail(why, -ENOMEM, "out of memory");
    qsort(*generations, (size_t)count, sizeof(**generations), compare_generations);
    return count;
}

ssize_t store_list(const char *directory, uint32_t **generations, struct reason *why)
{
    return list(directory, COMMITTED, generations, why);
}

int64_t store_newest(const char *directory, struct reason *why)
{
    uint32_t *generations = NULL;
    ssize_t count = store_list(directory, &generations, why);
    int64_t newest = count > 0 ? generations[count - 1] : count;
    free(generations);
    return newest;
}

bool store_has_lost_manifests(const char *directory)
{
    uint32_t *generations;
    ssize_t count = list(directory, UNCOMMITTED, &generations, &(struct reason){""});
    bool has_later = count > 0 && generations[count - 1] > 1;
    free(generations);
    return has_later;
}

int store_read_manifest(const char *directory, uint32_t generation, struct manifest *manifest,
                        struct reason *why)
{
    char path[PATH_MAX];
    int error = store_path(path, directory, generation, STORE_MANIFEST, why);
    if (error < 0)
        return error;
    *manifest = (struct manifest){0};
    int fd = part_open(path, why);
    if (fd < 0)
        return fd;
    struct stat status = {0};
    fstat(fd, &status);
    size_t room = min_u64((uint64_t)status.st_size + 1, MANIFEST_BYTES_MAX);
    char *text = malloc(room);
    ssize_t length = text ? read_fully(fd, text, room) : -ENOMEM;
    close(fd);
    error = length < 0 ? fail(why, (int)length, "cannot read %s: %s", path, errno_text((int)length))
                       : manifest_parse(text, (size_t)length, manifest, why);
    free(text);
    if (error == 0 && manifest->job.generation != generation) {
        error = fail(why, -EBADMSG, "%s belongs to checkpoint %u", path, manifest->job.generation);
        manifest_free(manifest);
    }
    return error;
}

int store_make_room(const char *directory, uint32_t generation, struct reason *why)
{
    char path[PATH_MAX];
    int error = store_path(path, directory, generation, "", why);
    if (error < 0)
        return error;
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return fail_errno(why, "cannot make %s", path);
    snprintf(path, sizeof(path), "%s/" STORE_PACKS, directory);
    return mkdir(path, 0700) < 0 && errno != EEXIST ? fail_errno(why, "cannot make %s", path) : 0;
}

int store_begin(const char *directory, struct reason *why)
{
    uint32_t *generations;
    ssize_t count = list(directory, COMMITTED | UNCOMMITTED, &generations, why);
    uint32_t generation = generations && count > 0 ? generations[count - 1] + 1 : 1;
    free(generations);
    int error = count < 0 ? (int)count : store_make_room(directory, generation, why);
    return error < 0 ? error : (int)generation;
}

int store_sync_directory(const char *path, struct reason *why)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = fd < 0 || fsync(fd) < 0 ? fail_errno(why, "cannot sync %s", path) : 0;
    close_fd(&fd);
    return error;
}

int store_commit(const char *directory, const struct manifest *manifest, struct reason *why)
{
    uint32_t generation = manifest->job.generation;
    /* One that it builds on may have been removed while it was written. */
    for (size_t i = 0;
         manifest->copies_root[0] == '\0' && !store_bucket_of(directory) && i < manifest->part_count; i++) {
        struct pack_id id;
        int error = pack_id_of(manifest->parts[i].name, &id)
                        ? pack_check(directory, id, manifest->parts[i].bytes, why)
                        : 0;
        if (error < 0)
            return error;
    }
    char *text = manifest_format(manifest);
    if (!text)
        return fail(why, -ENOMEM, "out of memory");
    struct manifest_part unused;
    int error = part_write(directory, generation, STORE_MANIFEST ".new", &(struct iovec){text, strlen(text)},
                           1, &unused, why);
    free(text);
    char inside[PATH_MAX], draft[PATH_MAX], final[PATH_MAX], packs[PATH_MAX];
    snprintf(packs, sizeof(packs), "%s/" STORE_PACKS, directory);
    if (error < 0 || (error = store_path(inside, directory, generation, "", why)) < 0 ||
        (error = store_path(draft, directory, generation, STORE_MANIFEST ".new", why)) < 0 ||
        (error = store_path(final, directory, generation, STORE_MANIFEST, why)) < 0 ||
        /* The parts' names must be durable before the manifest's can be. */
        (error = store_sync_directory(inside, why)) < 0 || (error = store_sync_directory(packs, why)) < 0 ||
        (error = store_sync_directory(directory, why)) < 0)
        return error;
    if (rename(draft, final) < 0)
        return fail_errno(why, "cannot commit %s", final);
    if ((error = store_sync_directory(inside, why)) < 0)
        unlink(final);
    return error;
}

bool store_is_own_file(const char *name)
{
    return fnmatch("ranks-[0-9]*.recipes", name, 0) == 0 || fnmatch("ranks-[0-9]*.scratch", name, 0) == 0 ||
           strcmp(name, STORE_LAUNCH_PART) == 0 || fnmatch("*.new*", name, 0) == 0 ||
           fnmatch("code-[0-9]*", name, 0) == 0;
}

static void remove_generation(const char *directory, uint32_t generation)
{
    char path[PATH_MAX];
    struct reason ignored;
    DIR *entries = store_path(path, directory, generation, "", &ignored) < 0 ? NULL : opendir(path);
    if (!entries)
        return;
    /* The manifest goes first, so that a kill or a crash leaves no generation that lacks a part. */
    if (unlinkat(dirfd(entries), STORE_MANIFEST, 0) == 0)
        fsync(dirfd(entries));
    if (!store_has(directory, generation))
        for (const struct dirent *entry; (entry = readdir(entries));)
            if (store_is_own_file(entry->d_name))
                unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
    rmdir(path);
}

static void remove_all_but(const char *directory, unsigned which, uint32_t keep)
{
    uint32_t *generations;
    struct reason ignored;
    ssize_t count = list(directory, which, &generations, &ignored);
    for (ssize_t i = 0; generations && i + keep < count; i++)
        remove_generation(directory, generations[i]);
    free(generations);
    packs_sweep(directory);
}

void store_discard(const char *directory, uint32_t generation)
{
    if (!store_has(directory, generation))
        remove_generation(directory, generation);
    packs_sweep(directory);
}

void store_sweep(const char *directory)
{
    remove_all_but(directory, UNCOMMITTED, 0);
}

void store_prune(const char *directory, uint32_t keep)
{
    uint32_t *generations;
    struct reason ignored;
    bool has_arrived = false;
    ssize_t count = list(directory, COMMITTED, &generations, &ignored);
    for (ssize_t i = count; generations && !has_arrived && i-- > 0;) {
        struct manifest manifest;
        if (store_read_manifest(directory, generations[i], &manifest, &ignored) < 0)
            continue;
        has_arrived = mirror_is_whole(directory, &manifest);
        keep = has_arrived && !store_bucket_of(directory) ? (uint32_t)max_u64(keep, (uint64_t)(count - i))
                                                          : keep;
        manifest_free(&manifest);
    }
    free(generations);
    remove_all_but(directory, COMMITTED, keep);
}
