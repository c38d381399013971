#include "ckptd/restore/preflight.h"

#include "ckptd/store/store.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"
#include "proto/cpu.h"
#include "proto/prologue.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

struct preflight {
    const char *directory;
    uint32_t rank;
    void (*notify)(const char *text);
    struct reason *why;
};

int restore_open_image(const char *directory, uint32_t generation, uint32_t rank, struct reason *why)
{
    char name[32], path[PATH_MAX];
    store_image_name(name, rank);
    int error = store_path(path, directory, generation, name, why);
    if (error < 0)
        return error;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno(why, "cannot open %s", path) : fd;
}

static bool is_own_vdso(const struct prologue_entry *entry)
{
    static char maps[MIB];
    read_text_file("/proc/self/maps", maps, sizeof(maps));
    char *cursor = maps;
    struct maps_line mapping;
    for (char *line; (line = next_line(&cursor));)
        if (maps_parse(line, &mapping) && mapping.start == getauxval(AT_SYSINFO_EHDR))
            return mapping.end - mapping.start == entry->record.length &&
                   memcmp((const void *)mapping.start, entry->bytes, entry->record.length) == 0;
    return false;
}

static int check(struct preflight *preflight, const struct prologue_entry *entry)
{
    uint32_t flags = entry->record.flags;
    if (entry->record.type == IMAGE_KERNEL_AREA && entry->bytes && !is_own_vdso(entry))
        return fail(preflight->why, -ENOEXEC,
                    "rank %u was saved under another kernel, whose vDSO differs from this one's",
                    preflight->rank);
    if (entry->record.type != IMAGE_FILE || flags & FILE_UNNAMED)
        return 0;
    int needed = flags & FILE_WRITTEN ? W_OK : flags & FILE_ANY_SIZE ? F_OK : R_OK;
    if (access(entry->path, needed) == 0)
        return 0;
    char parent[PATH_MAX];
    copy_text(parent, sizeof(parent), entry->path);
    if (errno == ENOENT && flags & FILE_CONTENTS && access(dirname(parent), W_OK) == 0)
        return 0;
    return fail_errno(preflight->why, "rank %u needs %s", preflight->rank, entry->path);
}

/* Keeps the file's bytes from `offset` on, beside the checkpoint. */
static int set_aside(struct preflight *preflight, const char *path, off_t offset, char copy_path[PATH_MAX])
{
    snprintf(copy_path, PATH_MAX, "%s/displaced", preflight->directory);
    mkdir(copy_path, 0700);
    snprintf(copy_path, PATH_MAX, "%s/displaced/%.200s.XXXXXX", preflight->directory, strrchr(path, '/') + 1);
    int source = open(path, O_RDONLY | O_CLOEXEC);
    int copy = source < 0 ? -1 : mkostemp(copy_path, O_CLOEXEC);
    ssize_t copied = copy < 0 ? -1 : 1;
    while (copied > 0)
        copied = sendfile(copy, source, &offset, GIB);
    int error = copied < 0 || fsync(copy) < 0
                    ? fail_errno(preflight->why, "cannot copy the end of %s to %s", path, copy_path)
                    : 0;
    close_fd(&source);
    close_fd(&copy);
    return error;
}

static bool has_contents(const char *path, const struct prologue_entry *entry)
{
    size_t length = entry->record.length;
    char *now = malloc(length + 2);
    bool same = now && read_text_file(path, now, length + 2) == (ssize_t)length &&
                memcmp(now, entry->bytes, length) == 0;
    free(now);
    return same;
}

static int put_contents_back(struct preflight *preflight, const struct prologue_entry *entry)
{
    if (has_contents(entry->path, entry))
        return 0;
    char copy[PATH_MAX];
    bool exists = access(entry->path, F_OK) == 0;
    int error = exists ? set_aside(preflight, entry->path, 0, copy) : 0;
    if (error < 0)
        return error;
    int fd = open(entry->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, entry->file.mode & 0777);
    error = fd < 0 ? -errno : write_fully(fd, entry->bytes, entry->record.length);
    close_fd(&fd);
    if (error < 0)
        return fail(preflight->why, error, "cannot put %s back: %s", entry->path, errno_text(error));
    struct reason notice;
    fail(&notice, 0, "put %s back as it was at the checkpoint%s%s", entry->path,
         exists ? "; what it held is in " : "", exists ? copy : "");
    preflight->notify(notice.text);
    return 0;
}

static int put_back(struct preflight *preflight, const struct prologue_entry *entry)
{
    if (entry->record.type != IMAGE_FILE || !(entry->record.flags & FILE_WRITTEN))
        return 0;
    if (entry->record.flags & FILE_CONTENTS)
        return put_contents_back(preflight, entry);
    struct stat status;
    off_t size = (off_t)entry->record.length;
    if (stat(entry->path, &status) < 0 || status.st_size <= size)
        return 0;
    char copy[PATH_MAX];
    int error = set_aside(preflight, entry->path, size, copy);
    if (error < 0)
        return error;
    if (truncate(entry->path, size) < 0)
        return fail_errno(preflight->why, "cannot cut %s back", entry->path);
    struct reason notice;
    fail(&notice, 0, "cut %s back to its %ld bytes at the checkpoint; the rest is in %s", entry->path, size,
         copy);
    preflight->notify(notice.text);
    return 0;
}

static int warn_if_changed(struct preflight *preflight, const struct prologue_entry *entry)
{
    struct stat status;
    if (entry->record.type == IMAGE_FILE && !(entry->record.flags & (FILE_UNNAMED | FILE_ANY_SIZE)) &&
        stat(entry->path, &status) == 0 && (uint64_t)status.st_size != entry->record.length) {
        struct reason notice;
        fail(&notice, 0,
             "warning: %s, which rank %u has open, had %lu bytes at the checkpoint and has %ld now",
             entry->path, preflight->rank, entry->record.length, status.st_size);
        preflight->notify(notice.text);
    }
    return 0;
}

static int read_prologue(struct preflight *preflight, uint32_t generation, struct prologue *prologue)
{
    int fd = restore_open_image(preflight->directory, generation, preflight->rank, preflight->why);
    if (fd < 0)
        return fd;
    int error = prologue_read(fd, prologue, preflight->why);
    close(fd);
    struct image_cpu here = cpu_describe();
    const char *missing = error < 0 ? NULL : cpu_missing_feature(&prologue->header.cpu, &here);
    if (missing)
        return fail(preflight->why, -ENOEXEC, "rank %u was saved on a CPU with %s, which this one lacks",
                    preflight->rank, missing);
    return error;
}

static int visit_all(const struct restore_scope *scope,
                     int (*visit)(struct preflight *, const struct prologue_entry *), struct reason *why)
{
    struct preflight preflight = {scope->directory, scope->first_rank, scope->notify, why};
    int error = 0;
    for (; preflight.rank < scope->end_rank && error == 0; preflight.rank++) {
        struct prologue prologue = {0};
        struct prologue_entry entry;
        error = read_prologue(&preflight, scope->generation, &prologue);
        for (uint64_t cursor = 0; error == 0 && prologue_next(&prologue, &cursor, &entry);)
            error = visit(&preflight, &entry);
        prologue_free(&prologue);
    }
    return error;
}

int restore_check(const struct restore_scope *scope, struct reason *why)
{
    return visit_all(scope, check, why);
}

int restore_put_back(const struct restore_scope *scope, struct reason *why)
{
    int error = visit_all(scope, put_back, why);
    return error < 0 ? error : visit_all(scope, warn_if_changed, why);
}
