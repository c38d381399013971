#include "ckptd/restore/put_back.h"

#include "ckptd/store/fingerprint.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

struct mender {
    const char *directory;
    void (*notify)(const char *text);
    struct reason *why;
    void *seen; /* paths */
};

PRINTF_LIKE(2) static void tell(const struct mender *mender, const char *format, ...)
{
    struct reason notice;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notice.text, sizeof(notice.text), format, arguments);
    va_end(arguments);
    mender->notify(notice.text);
}

/* Keeps the file's bytes from `offset` on, beside the checkpoint. */
static int set_aside(struct mender *mender, const char *path, off_t offset, char copy_path[PATH_MAX])
{
    snprintf(copy_path, PATH_MAX, "%s/displaced", mender->directory);
    mkdir(copy_path, 0700);
    snprintf(copy_path, PATH_MAX, "%s/displaced/%.200s.XXXXXX", mender->directory, strrchr(path, '/') + 1);
    int source = open(path, O_RDONLY | O_CLOEXEC);
    int copy = source < 0 ? -1 : mkostemp(copy_path, O_CLOEXEC);
    ssize_t copied = copy < 0 ? -1 : 1;
    while (copied > 0)
        copied = sendfile(copy, source, &offset, GIB);
    int error = copied < 0 || fsync(copy) < 0
                    ? fail_errno(mender->why, "cannot copy the end of %s to %s", path, copy_path)
                    : 0;
    close_fd(&source);
    close_fd(&copy);
    return error;
}

static bool begins_as_it_did(const struct prologue_entry *entry, const char *path)
{
    return entry->file.fingerprint == 0 ||
           entry->file.fingerprint == file_fingerprint(path, entry->record.length);
}

bool find_renamed(const struct prologue_entry *entry, char path[PATH_MAX])
{
    int parent = (int)(strrchr(entry->path, '/') - entry->path);
    snprintf(path, PATH_MAX, "%.*s/", parent, entry->path);
    /* An inode's number is used again, so one that held nothing could be any new file's. */
    DIR *siblings = entry->record.length > 0 && entry->file.fingerprint != 0 ? opendir(path) : NULL;
    bool is_found = false;
    for (const struct dirent *sibling; siblings && !is_found && (sibling = readdir(siblings));) {
        snprintf(path, PATH_MAX, "%.*s/%s", parent, entry->path, sibling->d_name);
        is_found = sibling->d_ino == entry->file.inode && strcmp(path, entry->path) != 0 &&
                   begins_as_it_did(entry, path);
    }
    if (siblings)
        closedir(siblings);
    return is_found;
}

/* As when a log has been rotated, or a result was renamed into place. */
static int rename_back(struct mender *mender, const struct prologue_entry *entry)
{
    struct stat status;
    bool exists = stat(entry->path, &status) == 0;
    char renamed[PATH_MAX], copy[PATH_MAX];
    if ((exists && status.st_ino == entry->file.inode) || !find_renamed(entry, renamed))
        return 0;
    int error = exists ? set_aside(mender, entry->path, 0, copy) : 0;
    if (error < 0)
        return error;
    if (rename(renamed, entry->path) < 0)
        return fail_errno(mender->why, "cannot rename %s back to %s", renamed, entry->path);
    tell(mender, "renamed %s back to %s%s%s", renamed, entry->path,
         exists ? "; what had that name is in " : "", exists ? copy : "");
    return 0;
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

static int put_contents_back(struct mender *mender, const struct prologue_entry *entry)
{
    if (has_contents(entry->path, entry))
        return 0;
    char copy[PATH_MAX];
    bool exists = access(entry->path, F_OK) == 0;
    int error = exists ? set_aside(mender, entry->path, 0, copy) : 0;
    if (error < 0)
        return error;
    int fd = open(entry->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, entry->file.mode & 0777);
    error = fd < 0 ? -errno : write_fully(fd, entry->bytes, entry->record.length);
    close_fd(&fd);
    if (error < 0)
        return fail(mender->why, error, "cannot put %s back: %s", entry->path, errno_text(error));
    tell(mender, "put %s back as it was at the checkpoint%s%s", entry->path,
         exists ? "; what it held is in " : "", exists ? copy : "");
    return 0;
}

static int cut_back(struct mender *mender, const struct prologue_entry *entry)
{
    char copy[PATH_MAX];
    off_t size = (off_t)entry->record.length;
    int error = set_aside(mender, entry->path, size, copy);
    if (error < 0)
        return error;
    if (truncate(entry->path, size) < 0)
        return fail_errno(mender->why, "cannot cut %s back", entry->path);
    /* So that the next restart from this checkpoint does not take our change for someone else's. */
    utimensat(AT_FDCWD, entry->path,
              (struct timespec[]){{0, UTIME_OMIT}, ns_to_timespec(entry->file.modified_ns)}, 0);
    tell(mender, "cut %s back to its %ld bytes at the checkpoint; the rest is in %s", entry->path, size,
         copy);
    return 0;
}

static int mend(struct mender *mender, const struct prologue_entry *entry, uint32_t rank)
{
    uint32_t flags = entry->record.flags;
    bool is_closed = flags & FILE_CLOSED;
    int error = flags & FILE_WRITTEN && !is_closed ? rename_back(mender, entry) : 0;
    if (error < 0 || flags & FILE_CONTENTS)
        return error < 0 ? error : put_contents_back(mender, entry);
    const char *use = is_closed ? "had written" : "has open";
    struct stat status;
    if (stat(entry->path, &status) < 0) {
        tell(mender, "warning: %s, which rank %u %s, is gone", entry->path, rank, use);
        return 0;
    }
    uint64_t size = (uint64_t)status.st_size, old_size = entry->record.length;
    if (size < old_size || (size > old_size && !(flags & FILE_WRITTEN))) {
        tell(mender, "warning: %s, which rank %u %s, had %lu bytes at the checkpoint and has %lu now",
             entry->path, rank, use, old_size, size);
        return 0;
    }
    bool is_changed = size == old_size ? timespec_to_ns(status.st_mtim) != entry->file.modified_ns
                                       : !begins_as_it_did(entry, entry->path);
    if (is_changed)
        tell(mender,
             "warning: %s, which rank %u %s, has been %s since the checkpoint, and that is not undone",
             entry->path, rank, use, status.st_ino == entry->file.inode ? "overwritten" : "replaced");
    /* A closed file that has been written anew is whole as it is. */
    return size > old_size && !(is_changed && is_closed) ? cut_back(mender, entry) : 0;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void keep_path(void *path)
{
    (void)path;
}

/* A file can be listed many times. The entry that lets us do most comes first. */
static int turn_of(uint32_t flags)
{
    return flags & FILE_CONTENTS                                    ? 0
           : (flags & (FILE_WRITTEN | FILE_CLOSED)) == FILE_WRITTEN ? 1
           : flags & FILE_CLOSED                                    ? 2
                                                                    : 3;
}

int restore_cut_back(const char *directory, const char *path, uint64_t size, void (*notify)(const char *text),
                     struct reason *why)
{
    struct stat status;
    if (stat(path, &status) < 0 || (uint64_t)status.st_size <= size)
        return 0;
    struct prologue_entry entry = {
        .record.length = size, .file.modified_ns = timespec_to_ns(status.st_mtim), .path = path};
    int error = store_make_directories(directory, why);
    return error < 0 ? error : cut_back(&(struct mender){directory, notify, why, NULL}, &entry);
}

int restore_put_back(const struct recipes *recipes, bool (*is_spared)(const char *path),
                     void (*notify)(const char *text), struct reason *why)
{
    struct mender mender = {recipes->directory, notify, why, NULL};
    int error = 0;
    for (int turn = 0; turn <= 3; turn++) {
        for (uint32_t rank = recipes->first_rank; rank < recipes->end_rank; rank++) {
            struct prologue_entry entry;
            for (uint64_t cursor = 0;
                 error == 0 && prologue_next(&recipes_of(recipes, rank)->prologue, &cursor, &entry);) {
                if (entry.record.type != IMAGE_FILE || entry.record.flags & (FILE_UNNAMED | FILE_ANY_SIZE) ||
                    turn_of(entry.record.flags) != turn || (is_spared && is_spared(entry.path)) ||
                    tfind(entry.path, &mender.seen, compare_paths))
                    continue;
                tsearch(entry.path, &mender.seen, compare_paths);
                error = mend(&mender, &entry, rank);
            }
        }
    }
    tdestroy(mender.seen, keep_path);
    return error;
}
