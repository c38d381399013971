#include "ckptd/bucket/cache.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/bucket/objects.h"
#include "ckptd/bucket/request.h"
#include "ckptd/files/log/directory.h"
#include "ckptd/store/needs.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define CLAIM "start"

void cache_leave(const char *directory)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/" STORE_PACKS, directory);
    remove_tree(path);
}

int cache_claim(const char *directory, uint64_t start, bool empties, struct reason *why)
{
    char path[PATH_MAX];
    uint64_t found = 0;
    snprintf(path, sizeof(path), "%s/" CLAIM, directory);
    int error = store_make_directories(directory, why),
        fd = error < 0 ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error < 0 ? error : fail_errno(why, "cannot make %s", path);
    flock(fd, LOCK_EX);
    if (pread(fd, &found, sizeof(found), 0) >= 0 && found != start && empties) {
        store_prune(directory, 0);
        store_sweep(directory);
        cache_leave(directory);
    }
    error = pwrite(fd, &start, sizeof(start), 0) < 0 || fsync(fd) < 0
                ? fail_errno(why, "cannot write %s", path)
                : 0;
    close(fd);
    return error;
}

int cache_upload(const char *directory, uint32_t generation, const struct manifest_part *parts, size_t count,
                 _Atomic uint64_t *progress, struct reason *why)
{
    int error = 0;
    for (size_t i = 0; i < count && error == 0; i++) {
        char name[PATH_MAX];
        struct pack_id id;
        bucket_name(name, generation, parts[i].name);
        if (!pack_id_of(parts[i].name, &id) || id.generation == generation)
            error = object_upload(directory, name, progress, why);
    }
    return error;
}

static int write_manifest(const char *directory, uint32_t generation, const char *text, size_t length,
                          struct reason *why)
{
    char draft[PATH_MAX], path[PATH_MAX];
    int error = store_make_room(directory, generation, why);
    if (error < 0 || (error = store_path(path, directory, generation, STORE_MANIFEST, why)) < 0 ||
        (error = store_path(draft, directory, generation, STORE_MANIFEST ".new-XXXXXX", why)) < 0)
        return error;
    int fd = mkostemp(draft, O_CLOEXEC);
    error = fd < 0 ? -errno : write_fully(fd, text, length);
    close_fd(&fd);
    error = error == 0 && rename(draft, path) < 0 ? -errno : error;
    return error < 0 ? fail(why, error, "cannot write %s: %s", path, errno_text(error)) : 0;
}

void cache_note_commit(const char *directory, const char *text, size_t length, struct undo_position oldest)
{
    static struct manifest manifest;
    struct reason ignored;
    if (manifest_parse(text, length, &manifest, &ignored) == 0 &&
        !store_has(directory, manifest.job.generation) &&
        write_manifest(directory, manifest.job.generation, text, length, &ignored) == 0) {
        store_prune(directory, 1);
        undo_prune(directory, oldest);
    }
    manifest_free(&manifest);
}

static int download_manifest(const char *directory, uint32_t generation, struct reason *why)
{
    char name[PATH_MAX];
    bucket_name(name, generation, STORE_MANIFEST);
    struct s3_request request = {"GET", directory, .name = name};
    int error = s3_perform(&request, why);
    error =
        error < 0 ? error : write_manifest(directory, generation, request.answer, request.answer_length, why);
    free(request.answer);
    return error;
}

static int download(const char *directory, const struct manifest *manifest, const bool *is_wanted,
                    struct reason *why)
{
    int error = 0;
    for (size_t i = 0; i < manifest->part_count && error == 0; i++) {
        char name[PATH_MAX];
        bucket_name(name, manifest->job.generation, manifest->parts[i].name);
        error = is_wanted[i] ? object_download(directory, name, manifest->parts[i].bytes, NULL, why) : 0;
    }
    return error;
}

int cache_download(const char *directory, const struct manifest *own, uint32_t first_rank, uint32_t end_rank,
                   struct reason *why)
{
    int error =
        download_manifest(directory, own->job.generation, why); /* it keeps the packs from being swept */
    if (error < 0)
        return error;
    bool *is_wanted = checked(calloc(own->part_count + 1, sizeof(*is_wanted)));
    for (size_t i = 0; i < own->part_count; i++) {
        uint32_t first, end;
        is_wanted[i] = part_range_of(own->parts[i].name, RECIPES_SUFFIX, &first, &end)
                           ? first < end_rank && end > first_rank
                           : !pack_id_of(own->parts[i].name, &(struct pack_id){0});
    }
    if ((error = download(directory, own, is_wanted, why)) == 0 &&
        (error = needs_find_packs(directory, own, first_rank, end_rank, is_wanted, why)) == 0)
        error = download(directory, own, is_wanted, why);
    s3_hang_up();
    free(is_wanted);
    return error;
}
