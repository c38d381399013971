#include "ckptd/files/record/keep.h"

#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Each round of keeping waits for a sync. So a round takes more the longer a file is overwritten in order,
 * and all the rest once an eighth has been taken. */
#define STRIDE_FIRST (64 * KIB)
#define STRIDE_MAX (16 * MIB)
#define DENSE_SHARE 8
#define PIECE_BYTES MIB
#define CLONE_MIN MIB

void keep_absolute_path(const char *path, char absolute[PATH_MAX])
{
    snprintf(absolute, PATH_MAX, "%s%s%s", path[0] == '/' ? "" : job_places.directory,
             path[0] == '/' ? "" : "/", path);
}

static void sync_name_too(const char *path)
{
    char absolute[PATH_MAX];
    keep_absolute_path(path, absolute);
    log_sync_directory_too(recorder.log, dirname(absolute));
}

static int make_directory(const char *path)
{
    char absolute[PATH_MAX];
    struct stat status;
    keep_absolute_path(path, absolute);
    if (mkdir(absolute, 0700) == 0)
        sync_name_too(path);
    else if (errno != EEXIST)
        return -errno;
    else if (lstat(absolute, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return -EPERM;
    return 0;
}

static int make_own_directory(char path[PATH_MAX])
{
    int error = make_directory(UNDO_DIRECTORY);
    return error < 0 ? error : make_directory(undo_name(path, log_name_of(recorder.log), "kept"));
}

/* As far up its file system as we may write, where the job is least likely to come across it. */
static int make_directory_elsewhere(const struct place *place, char path[PATH_MAX])
{
    char top[PATH_MAX] = "", up[PATH_MAX], own[PATH_MAX], link[PATH_MAX];
    place_parent(place, up);
    for (struct file_facts facts; file_look(up, 0, &facts) == 0 && facts.device == place->parent.device;) {
        if (access(up, W_OK | X_OK) == 0)
            copy_text(top, sizeof(top), up);
        if (strrchr(up, '/') == up)
            break;
        *strrchr(up, '/') = '\0';
    }
    int length = snprintf(path, PATH_MAX, "%s/" KEPT_ELSEWHERE "%016lx", top, job_places.job);
    int error = top[0] == '\0' || length > PATH_MAX / 2 ? -EACCES : make_own_directory(own);
    if (error < 0 || (error = make_directory(path)) < 0)
        return error;
    snprintf(path + length, PATH_MAX - (size_t)length, "/XXXXXX");
    if (!mkdtemp(path))
        return -errno;
    sync_name_too(path);
    snprintf(link, sizeof(link), "%s/%s/%s", job_places.directory, own, path + length + 1);
    sync_name_too(link);
    snprintf(own, sizeof(own), "%s/owner", path);
    return symlink(path, link) < 0 || symlink(job_places.directory, own) < 0 ? -errno : 0;
}

int keep_find_directory(const struct place *place, const char *within, char path[PATH_MAX])
{
    char *known = map_enter(&recorder.kept_places, KEY_OF(place->parent.device), PATH_MAX);
    struct file_facts store;
    int error = 0;
    if (known[0] != '\0')
        copy_text(path, PATH_MAX, known);
    else if ((error = file_look(job_places.directory, 0, &store)) == 0)
        error = store.device == place->parent.device ? make_own_directory(path)
                                                     : make_directory_elsewhere(place, path);
    if (error < 0)
        return error;
    copy_text(known, PATH_MAX, path);
    if (within)
        snprintf(path, PATH_MAX, "%s/%s", known, within);
    return within ? make_directory(path) : 0;
}

int keep_link_at(const struct place *place, const char *path)
{
    char absolute[PATH_MAX];
    keep_absolute_path(path, absolute);
    if (link(place->path, absolute) < 0)
        return -errno;
    sync_name_too(path);
    return 0;
}

/* Its mode may allow its owner to write alone. -ESRCH means that the descriptor which led to it is gone, as
 * when its process has been killed. That says nothing of the file, which others may still change. */
static int open_to_read(const struct place *place, struct reason *why)
{
    mode_t mode = place->file.state.mode & ALLPERMS;
    int fd = open(place->handle, O_RDONLY | O_NONBLOCK | O_CLOEXEC), error = -errno;
    if (fd < 0 && error == -EACCES && chmod(place->handle, mode | S_IRUSR) == 0) {
        fd = open(place->handle, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        chmod(place->handle, mode);
    }
    if (fd >= 0)
        return fd;
    return strcmp(place->handle, place->path) != 0 && access(place->handle, F_OK) < 0
               ? fail(why, -ESRCH, "its descriptor has been closed")
               : error;
}

static int make_kept_file(char path[PATH_MAX], char absolute[PATH_MAX])
{
    int error = make_own_directory(path);
    snprintf(path + strlen(path), PATH_MAX - strlen(path), "/%u", recorder.kept_count++);
    keep_absolute_path(path, absolute);
    sync_name_too(path);
    int fd = error < 0 ? -1 : open(absolute, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return error < 0 ? error : fd < 0 ? -errno : fd;
}

/* The job goes on, and no restart from an earlier checkpoint does. */
static int note_unreadable(const struct place *place, int error, struct reason *why)
{
    struct reason gap;
    fail(&gap, 0, "changed %s, which could not be read first: %s", place->path, errno_text(error));
    return log_append(recorder.log, (struct undo_record){.type = UNDO_GAP}, gap.text, NULL, NULL, why);
}

static int copy_file(const struct place *place, char path[PATH_MAX], struct reason *why)
{
    char absolute[PATH_MAX];
    int source = open_to_read(place, why);
    if (source == -ESRCH)
        return source;
    if (source < 0) {
        path[0] = '\0';
        /* Nor can the job change a file that is gone, or that is in a directory where it may not write. */
        place_parent(place, absolute);
        return source == -ENOENT || (access(place->handle, W_OK) < 0 && access(absolute, W_OK) < 0)
                   ? 0
                   : note_unreadable(place, source, why);
    }
    int copy = make_kept_file(path, absolute);
    int error = copy < 0 ? copy : file_copy(source, copy, &place->file.state);
    error = error == 0 && fsync(copy) < 0 ? -errno : error;
    close(source);
    close_fd(&copy);
    if (error < 0)
        unlink(absolute);
    return error < 0 ? fail(why, error, "cannot copy it to %s: %s", absolute, errno_text(error)) : 0;
}

int keep_file(const struct place *place, char path[PATH_MAX], uint16_t *flags, struct reason *why)
{
    if (place->kind != PLACE_SCRATCH && keep_find_directory(place, NULL, path) == 0) {
        snprintf(path + strlen(path), PATH_MAX - strlen(path), "/%u", recorder.kept_count++);
        if (keep_link_at(place, path) == 0)
            return 0;
    }
    *flags |= UNDO_COPIED;
    return copy_file(place, path, why);
}

struct keeping {
    struct tracked *file;
    const struct place *place;
    int source;
    struct reason *why;
};

static int log_blocks(const struct keeping *keeping, struct undo_record record, struct range range,
                      const char *kept, const void *data)
{
    record.type = UNDO_BLOCKS;
    record.file = keeping->file->number;
    record.flags |= keeping->file->flags & UNDO_SCRATCH;
    record.extent.offset = range.start;
    record.extent.length = range.end - range.start;
    int error = range_is_empty(range) ? 0 : log_append(recorder.log, record, NULL, kept, data, keeping->why);
    if (error == 0) {
        ranges_add(&keeping->file->kept, range);
        keeping->file->kept_bytes += record.extent.length;
    }
    return error;
}

/* Returns 1 if the file system cannot share blocks between files. */
static int clone_blocks(const struct keeping *keeping, struct range range)
{
    char path[PATH_MAX], absolute[PATH_MAX];
    uint64_t end = round_up(range.end, STRIDE_FIRST);
    struct file_clone_range clone = {keeping->source, range.start,
                                     end < keeping->place->file.state.size ? end - range.start : 0, 0};
    int copy = make_kept_file(path, absolute);
    keeping->file->cannot_clone = copy < 0 || ioctl(copy, FICLONERANGE, &clone) < 0 || fsync(copy) < 0;
    close_fd(&copy);
    if (keeping->file->cannot_clone)
        unlink(absolute);
    return keeping->file->cannot_clone ? 1 : log_blocks(keeping, (struct undo_record){0}, range, path, NULL);
}

static int copy_blocks(const struct keeping *keeping, struct range range)
{
    char *bytes = checked(malloc(PIECE_BYTES));
    int error = 0;
    for (struct range data; error == 0 && !range_is_empty(range); range.start = data.end) {
        data = file_next_data(keeping->source, range);
        error = log_blocks(keeping, (struct undo_record){.flags = UNDO_HOLE},
                           (struct range){range.start, data.start}, NULL, NULL);
        if (error < 0 || range_is_empty(data))
            break;
        ssize_t length =
            pread(keeping->source, bytes, min_u64(data.end - data.start, PIECE_BYTES), (off_t)data.start);
        if (length <= 0) {
            error = length < 0 ? note_unreadable(keeping->place, errno, keeping->why) : 0;
            break;
        }
        data.end = data.start + (uint64_t)length;
        error = log_blocks(keeping, (struct undo_record){.data_bytes = (uint32_t)length}, data, NULL, bytes);
    }
    free(bytes);
    return error;
}

static struct range widen(struct tracked *file, struct range range)
{
    if (file->kept_bytes >= file->floor / DENSE_SHARE)
        return (struct range){0, file->floor};
    bool is_in_order =
        file->stride > 0 && range.start <= file->last_kept_end && file->last_kept_end < range.end;
    file->stride = is_in_order ? min_u64(2 * file->stride, STRIDE_MAX) : STRIDE_FIRST;
    range.start -= range.start % STRIDE_FIRST;
    range.end = min_u64(round_up(max_u64(range.end, range.start + file->stride), STRIDE_FIRST), file->floor);
    file->last_kept_end = range.end;
    return range;
}

static int keep_gap(const struct keeping *keeping, struct range gap, const struct displaced *displaced)
{
    /* Whoever has shortened it has kept the rest. */
    struct range present = {gap.start, min_u64(gap.end, keeping->place->file.state.size)};
    int result = 1;
    if (range_is_empty(present) || (displaced && !displaced->path))
        result = 0;
    else if (displaced)
        result = log_blocks(keeping, (struct undo_record){.extent.check = present.start - displaced->shift},
                            present, displaced->path, NULL);
    else if (present.end - present.start >= CLONE_MIN && !keeping->file->cannot_clone)
        result = clone_blocks(keeping, present);
    if (result > 0)
        result = copy_blocks(keeping, present);
    if (result == 0)
        ranges_add(&keeping->file->kept, gap);
    return result;
}

int keep_blocks(struct tracked *file, const struct place *place, struct range range,
                const struct displaced *displaced, struct reason *why)
{
    range.end = min_u64(range.end, file->floor);
    if (range_is_empty(ranges_first_gap(&file->kept, range)))
        return 0;
    range = displaced ? range : widen(file, range);
    struct keeping keeping = {file, place, displaced ? -1 : open_to_read(place, why), why};
    if (keeping.source == -ESRCH || keeping.source == -ENOENT) /* a later change may reach it another way */
        return keeping.source == -ESRCH ? -ESRCH : 0;
    if (!displaced && keeping.source < 0) {
        file->floor = 0;
        return note_unreadable(place, keeping.source, why);
    }
    int error = 0;
    for (struct range gap; error == 0 && !range_is_empty(gap = ranges_first_gap(&file->kept, range));)
        error = keep_gap(&keeping, gap, displaced);
    close_fd(&keeping.source);
    return error;
}
