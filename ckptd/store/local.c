#include "ckptd/store/local.h"

#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOB_FORMAT "%s/belay-%016lx"
#define START_FORMAT "%016lx-node"

int local_open(char directory[PATH_MAX], const char *root, uint64_t job, uint64_t start, uint32_t node,
               struct reason *why)
{
    int length = snprintf(directory, PATH_MAX, JOB_FORMAT, root, job);
    struct stat status;
    int error = store_make_directories(directory, why);
    if (error < 0)
        return error;
    if (lstat(directory, &status) < 0 || status.st_uid != geteuid())
        return fail(why, -EPERM, "%s belongs to another user; give another --local-dir", directory);
    snprintf(directory + length, PATH_MAX - (size_t)length, "/" START_FORMAT "%u", start, node);
    return store_make_directories(directory, why);
}

void local_remove(const char *directory)
{
    char parent[PATH_MAX];
    copy_text(parent, sizeof(parent), directory);
    remove_tree(directory);
    rmdir(dirname(parent)); /* if it is empty */
}

static bool is_of_start(const char *name, const struct manifest *manifest)
{
    char prefix[32];
    return strncmp(name, prefix, (size_t)snprintf(prefix, sizeof(prefix), START_FORMAT, manifest->start)) ==
           0;
}

static bool is_other_start(const char *name, const struct manifest *manifest)
{
    return strstr(name, "-node") && !is_of_start(name, manifest);
}

static bool is_old_generation(const char *name, const struct manifest *manifest)
{
    return store_generation_of(name) - 1 < manifest->job.generation - 1;
}

static bool is_unused_pack(const char *name, const struct manifest *manifest)
{
    struct pack_id id;
    size_t i = 0;
    while (i < manifest->part_count && strcmp(manifest->parts[i].name, name) != 0)
        i++;
    return i == manifest->part_count && pack_id_of(name, &id) && id.generation < manifest->job.generation;
}

static void remove_those(const char *directory, const char *within, const struct manifest *manifest,
                         bool (*is_unwanted)(const char *name, const struct manifest *manifest))
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, within);
    DIR *entries = opendir(path);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        snprintf(path, sizeof(path), "%s/%s/%s", directory, within, entry->d_name);
        if (is_unwanted(entry->d_name, manifest))
            remove_tree(path);
    }
    if (entries)
        closedir(entries);
}

void local_sweep(const char *directory, const struct manifest *manifest)
{
    remove_those(directory, "..", manifest, is_other_start);
    remove_those(directory, ".", manifest, is_old_generation);
    remove_those(directory, STORE_PACKS, manifest, is_unused_pack);
}

/* Gives the next of this machine's directories of the manifest's start. `*entries` starts as NULL. */
static bool next_source(DIR **entries, const struct manifest *manifest, char source[PATH_MAX])
{
    int length = snprintf(source, PATH_MAX, JOB_FORMAT, manifest->copies_root, manifest->job.id);
    *entries = *entries ? *entries : opendir(source);
    for (const struct dirent *entry; *entries && length < PATH_MAX && (entry = readdir(*entries));) {
        if (is_of_start(entry->d_name, manifest)) {
            snprintf(source + length, PATH_MAX - (size_t)length, "/%s", entry->d_name);
            return true;
        }
    }
    if (*entries)
        closedir(*entries);
    return false;
}

static int fetch(const struct mirror *mirror, const struct manifest_part *part, const char *source,
                 struct reason *why)
{
    int error = mirror_has(source, mirror->generation, part) ? mirror_fetch(mirror, part, source, why) : 0;
    return error == -EEXIST ? 0 : error; /* another node on this machine is at it */
}

static int fetch_parity(const struct mirror *mirror, const char *source, struct reason *why)
{
    char path[PATH_MAX];
    mirror_path(path, source, mirror->generation, "");
    DIR *entries = opendir(path);
    int error = 0;
    struct stat status;
    for (const struct dirent *entry; entries && error == 0 && (entry = readdir(entries));) {
        if (fnmatch("code-*[0-9]-[0-9]", entry->d_name, 0) != 0 || strchr(entry->d_name, '.') ||
            fstatat(dirfd(entries), entry->d_name, &status, 0) < 0)
            continue;
        struct manifest_part part = {.bytes = (uint64_t)status.st_size};
        copy_text(part.name, sizeof(part.name), entry->d_name);
        error = fetch(mirror, &part, source, why);
    }
    if (entries)
        closedir(entries);
    return error;
}

int local_gather(const struct mirror *mirror, const struct manifest *manifest, enum gathering what,
                 struct reason *why)
{
    char source[PATH_MAX];
    int error = 0;
    for (DIR *entries = NULL; next_source(&entries, manifest, source);) {
        if (what == GATHER_PARITY && error == 0)
            error = fetch_parity(mirror, source, why);
        for (size_t i = 0; what != GATHER_PARITY && i < manifest->part_count && error == 0; i++)
            if (pack_id_of(manifest->parts[i].name, &(struct pack_id){0}) == (what == GATHER_PACKS))
                error = fetch(mirror, &manifest->parts[i], source, why);
    }
    return error;
}

bool local_link(const char *directory, const struct manifest *manifest, const struct manifest_part *pack)
{
    char source[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
    mirror_path(to, directory, 0, pack->name);
    for (DIR *entries = NULL; next_source(&entries, manifest, source);) {
        mirror_path(from, source, 0, pack->name);
        if (mirror_has(source, 0, pack))
            (void)!link(from, to);
    }
    return mirror_has(directory, 0, pack);
}
